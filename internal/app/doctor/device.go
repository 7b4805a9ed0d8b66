package doctor

import (
	"context"
	"errors"

	"github.com/gimbal/gimbal/internal/compute/llamacpp"
)

// GPU is the one that `serve --device gpu` would take, or why there is none.
type GPU struct {
	Device llamacpp.Device
	Err    error
}

func findGPU(ctx context.Context) (gpu GPU) {
	library, err := llamacpp.Probe(ctx)
	if gpu.Err = err; err == nil {
		gpu.Device, gpu.Err = library.BestGPU()
	}
	return gpu
}

// judgeDevice believes a running peer first: it may have been started by another program, or with other settings.
func judgeDevice(f Facts) []Finding {
	inUse, gpu := f.Status.Device, f.GPU
	switch {
	case f.Folder.Role == Client || f.Folder.Role == Publisher:
		return nil
	case inUse == "CPU" && gpu.Device.Name != "": // Otherwise the peer has given its own reason.
		return found(Warning, "restart it with `--device auto` to try that", "the peer computes on %s, though this machine has %s", inUse, gpu.Device)
	case inUse != "":
		return found(OK, "", "the peer computes on %s", inUse)
	case errors.Is(gpu.Err, llamacpp.ErrNotBuilt):
		return found(OK, "", "the CPU, since this build has no GPU engine")
	case gpu.Err != nil:
		return explained(Warning, "only the CPU can be used: "+gpu.Err.Error(), "pass --device cpu")
	case gpu.Device.Name == "":
		return nil
	}
	return found(OK, "", "%s can be used, with %s free", gpu.Device, size(gpu.Device.Free))
}
