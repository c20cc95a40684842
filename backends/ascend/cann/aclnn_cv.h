#pragma once

// Resampling operators: libopapi_cv.so, or libopapi.so in CANN 8.

#include "backends/ascend/cann/aclnn_base.h"

extern "C" {

aclnnStatus aclnnUpsampleNearest1dGetWorkspaceSize(const aclTensor* self, const aclIntArray* outputSize, aclTensor* out,
                                                   uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnLaunch aclnnUpsampleNearest1d;

aclnnStatus aclnnUpsampleNearest2dGetWorkspaceSize(const aclTensor* self, const aclIntArray* outputSize, aclTensor* out,
                                                   uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnLaunch aclnnUpsampleNearest2d;

aclnnStatus aclnnUpsampleNearest2dV2GetWorkspaceSize(const aclTensor* self, const aclIntArray* outputSize,
                                                     float scalesH, float scalesW, aclTensor* out,
                                                     uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnLaunch aclnnUpsampleNearest2dV2;

aclnnStatus aclnnUpsampleNearestExact2dGetWorkspaceSize(const aclTensor* self, const aclIntArray* outputSize,
                                                        double scalesH, double scalesW, aclTensor* out,
                                                        uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnLaunch aclnnUpsampleNearestExact2d;

aclnnStatus aclnnUpsampleLinear1dGetWorkspaceSize(const aclTensor* self, const aclIntArray* outputSize,
                                                  bool alignCorners, double scale, aclTensor* out,
                                                  uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnLaunch aclnnUpsampleLinear1d;

aclnnStatus aclnnUpsampleBilinear2dGetWorkspaceSize(const aclTensor* self, const aclIntArray* outputSize,
                                                    bool alignCorners, double scalesH, double scalesW, aclTensor* out,
                                                    uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnLaunch aclnnUpsampleBilinear2d;

aclnnStatus aclnnUpsampleBicubic2dGetWorkspaceSize(const aclTensor* self, const aclIntArray* outputSize,
                                                   bool alignCorners, double scalesH, double scalesW, aclTensor* out,
                                                   uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnLaunch aclnnUpsampleBicubic2d;

aclnnStatus aclnnUpsampleTrilinear3dGetWorkspaceSize(const aclTensor* self, const aclIntArray* outputSize,
                                                     bool alignCorners, double scalesD, double scalesH, double scalesW,
                                                     aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnLaunch aclnnUpsampleTrilinear3d;

aclnnStatus aclnnGridSampler2DGetWorkspaceSize(const aclTensor* input, const aclTensor* grid, int64_t interpolationMode,
                                               int64_t paddingMode, bool alignCorners, aclTensor* out,
                                               uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnLaunch aclnnGridSampler2D;

aclnnStatus aclnnRoiAlignGetWorkspaceSize(const aclTensor* self, const aclTensor* rois, const aclTensor* batchIndices,
                                          const char* mode, int outputHeight, int outputWidth, int samplingRatio,
                                          float spatialScale, aclTensor* out, uint64_t* workspaceSize,
                                          aclOpExecutor** executor);
aclnnLaunch aclnnRoiAlign;

aclnnStatus aclnnNonMaxSuppressionGetWorkspaceSize(const aclTensor* boxes, const aclTensor* scores,
                                                   aclIntArray* maxOutputBoxesPerClass, aclFloatArray* iouThreshold,
                                                   aclFloatArray* scoreThreshold, int32_t centerPointBox,
                                                   aclTensor* selectedIndices, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor);
aclnnLaunch aclnnNonMaxSuppression;

}  // extern "C"
