from upflow._ort_api import ONNXRUNTIME_VERSION

package_name = "onnxruntime"
__version__ = ONNXRUNTIME_VERSION
