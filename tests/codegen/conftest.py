import pytest


@pytest.fixture(scope="session")
def queue(tmp_path_factory):
    """A command queue on the first OpenCL device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYOPENCL_NO_CACHE", "1")
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        # PoCL would otherwise swallow the trap of an unguarded division, for every test in this process.
        patch.setenv("POCL_SIGFPE_HANDLER", "0")
        cl = pytest.importorskip("pyopencl", reason="pyopencl is missing: pip install 'opsmith[opencl]'")
        try:
            devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        except cl.Error:
            devices = []
        if not devices:
            pytest.skip("there is no OpenCL device; Debian's pocl-opencl-icd provides one")
        return cl.CommandQueue(cl.Context(devices[:1]))
