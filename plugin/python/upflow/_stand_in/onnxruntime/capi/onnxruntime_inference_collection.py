from upflow import _providers
from upflow._ort_api import *  # noqa: F403
from upflow._ort_api import InferenceSession, OrtDevice

Session = InferenceSession


def get_ort_device_type(device_type: str) -> int:
    return OrtDevice.make(device_type, 0).device_type()


def check_and_normalize_provider_args(
    providers: _providers.Providers | None,
    provider_options: _providers.ProviderOptions | None,
    available_provider_names: object,
) -> tuple[list[str], list[_providers.Options]]:
    pairs = _providers.listed(providers, provider_options)
    return [name for name, _ in pairs], [options for _, options in pairs]
