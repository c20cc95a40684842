#pragma once

// Tensor descriptors of the compiled path: libascendcl.so. Their home among the split libraries of 9.x is unconfirmed.

#include "backends/ascend/cann/types.h"

extern "C" {

aclTensorDesc* aclCreateTensorDesc(aclDataType dataType, int numDims, const int64_t* dims, aclFormat format);
void aclDestroyTensorDesc(const aclTensorDesc* desc);
void aclSetTensorDescName(aclTensorDesc* desc, const char* name);
aclError aclSetTensorFormat(aclTensorDesc* desc, aclFormat format);
aclError aclSetTensorShape(aclTensorDesc* desc, int numDims, const int64_t* dims);
aclError aclSetTensorConst(aclTensorDesc* desc, void* dataBuffer, size_t length);
aclError aclSetTensorPlaceMent(aclTensorDesc* desc, aclMemType memType);

}  // extern "C"
