package llamacpp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/internal/base/printable"
)

// FolderVariable names, in the environment, the folder in which llama.cpp is installed.
const FolderVariable = "GIMBAL_LLAMACPP"

// ErrNotBuilt is what a program without the build tag gets from Probe.
var ErrNotBuilt = errors.New("this build has no GPU engine; run peernode-gpu from the release archive, or build with `-tags llamacpp`")

// Kind is a kind of device, numbered as in ggml.
type Kind int32

// The kinds that can run a stage.
const (
	CPU Kind = iota
	GPU
	IntegratedGPU
)

// A Device is something that llama.cpp can compute on.
type Device struct {
	Name        string // such as CUDA0 or Vulkan1
	Description string
	Kind        Kind
	Free        int64 // bytes
}

func (d Device) String() string { return printable.Line(d.Name + " (" + d.Description + ")") }

// A Library is an installation of llama.cpp.
type Library struct {
	Folder  string
	Version string // of ggml, its tensor library
	Devices []Device
}

// Probe finds llama.cpp and asks it for its devices. An error says what to install.
func Probe(ctx context.Context) (Library, error) {
	worker, library, err := startProcess(ctx)
	if err == nil {
		worker.end(nil)
	}
	return library, err
}

// BestGPU returns the GPU with the most free memory, and an integrated one only if there is no other.
func (l Library) BestGPU() (Device, error) {
	gpus := slices.DeleteFunc(slices.Clone(l.Devices), func(d Device) bool { return d.Kind != GPU && d.Kind != IntegratedGPU })
	if len(gpus) == 0 {
		return Device{}, fmt.Errorf("llama.cpp in %s finds no GPU; install the GPU's driver, and a build of llama.cpp for it (CUDA, ROCm, Metal or Vulkan)", l.Folder)
	}
	return slices.MinFunc(gpus, func(a, b Device) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(b.Free, a.Free)) }), nil
}
