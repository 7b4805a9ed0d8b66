//go:build llamacpp

package llamacpp

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/ebitengine/purego"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// The versions of ggml whose headers this file agrees with: those of llama.cpp b9222 and 1.0.
var oldestVersion, newestVersion = []int{0, 12}, []int{1, 0}

var loadedVersion = make([]int, 2)

const installAdvice = "install llama.cpp b9222 (`micromamba create -p FOLDER -c conda-forge llama.cpp=9222`), and set " + FolderVariable + " to that folder"

// ggml's objects, which are never looked into.
type (
	arena     uintptr // a ggml_context
	graph     uintptr
	device    uintptr
	backend   uintptr
	buffer    uintptr
	scheduler uintptr
)

// A tensor points into an arena.
type tensor *tensorHeader

// tensorHeader is the start of a ggml_tensor. No function gives a tensor's shape or its operands.
type tensorHeader struct {
	Type    gguf.Type
	_       uintptr
	Size    [4]int
	Strides [4]int // in bytes
	Op      int32
	Params  [16]int32
	_       int32
	Sources [10]tensor
}

// ggml's constants.
const (
	typeI32      gguf.Type = 26
	typeI64      gguf.Type = 27
	precisionF32           = 10
	usageWeights           = 1
	ropeAdjacent           = 0
	ropeHalves             = 2
)

// initParams is ggml_init's argument.
type initParams struct {
	Size    uintptr
	Memory  uintptr
	NoAlloc bool
	_       [7]byte
}

// ggml holds the C functions. Each one's name is ggml_ and its tag, which lists two if it has been renamed.
var ggml struct {
	Init           func(initParams) arena           `c:"init"`
	Free           func(arena)                      `c:"free"`
	Reset          func(arena)                      `c:"reset"`
	TensorOverhead func() uintptr                   `c:"tensor_overhead"`
	GraphOverhead  func(uintptr, bool) uintptr      `c:"graph_overhead_custom"`
	NewGraph       func(arena, uintptr, bool) graph `c:"new_graph_custom"`
	Expand         func(graph, tensor)              `c:"build_forward_expand"`
	Nodes          func(graph) int32                `c:"graph_n_nodes"`
	Node           func(graph, int32) tensor        `c:"graph_node"`
	Operation      func(tensor) string              `c:"op_desc"`
	Contiguous     func(tensor) bool                `c:"is_contiguous"`

	SetParameter   func(tensor)                               `c:"set_param"`
	SetLoss        func(tensor)                               `c:"set_loss"`
	ExpandBackward func(a arena, g graph, gradients []tensor) `c:"build_backward_expand"`
	Gradient       func(graph, tensor) tensor                 `c:"graph_get_grad"`

	NewTensor       func(a arena, t gguf.Type, cols, rows int) tensor                        `c:"new_tensor_2d"`
	NewStack        func(a arena, t gguf.Type, cols, rows, count int) tensor                 `c:"new_tensor_3d"`
	SetInput        func(tensor)                                                             `c:"set_input"`
	SetOutput       func(tensor)                                                             `c:"set_output"`
	Add             func(arena, tensor, tensor) tensor                                       `c:"add"`
	AddInPlace      func(a arena, sum, term tensor) tensor                                   `c:"add_inplace"`
	Scale           func(a arena, t tensor, factor, offset float32) tensor                   `c:"scale_bias"`
	Softmax         func(a arena, t, mask tensor, scale, bias float32) tensor                `c:"soft_max_ext"`
	Cast            func(arena, tensor, gguf.Type) tensor                                    `c:"cast"`
	Copy            func(arena, tensor) tensor                                               `c:"cont"`
	Transpose       func(arena, tensor) tensor                                               `c:"transpose"`
	GetRows         func(a arena, t, indices tensor) tensor                                  `c:"get_rows"`
	Mul             func(arena, tensor, tensor) tensor                                       `c:"mul"`
	MulMat          func(a arena, weights, x tensor) tensor                                  `c:"mul_mat"`
	MulMatPrecision func(tensor, int32)                                                      `c:"mul_mat_set_prec prec_set_acc"`
	RMSNorm         func(arena, tensor, float32) tensor                                      `c:"rms_norm"`
	SwiGLU          func(a arena, gate, up tensor) tensor                                    `c:"swiglu_split"`
	Reshape2        func(a arena, t tensor, n0, n1 int) tensor                               `c:"reshape_2d"`
	Reshape3        func(a arena, t tensor, n0, n1, n2 int) tensor                           `c:"reshape_3d"`
	Reshape4        func(a arena, t tensor, n0, n1, n2, n3 int) tensor                       `c:"reshape_4d"`
	Repeat          func(a arena, t tensor, n0, n1, n2, n3 int) tensor                       `c:"repeat_4d"`
	Pad             func(a arena, t tensor, more0, more1, more2, more3 int32) tensor         `c:"pad"`
	Concat          func(a arena, first, second tensor, axis int32) tensor                   `c:"concat"`
	Sigmoid         func(arena, tensor) tensor                                               `c:"sigmoid"`
	SiLU            func(arena, tensor) tensor                                               `c:"silu"`
	Softplus        func(arena, tensor) tensor                                               `c:"softplus"`
	View2           func(a arena, t tensor, n0, n1, stride1, offset int) tensor              `c:"view_2d"`
	View3           func(a arena, t tensor, n0, n1, n2, stride1, stride2, offset int) tensor `c:"view_3d"`
	Permute         func(a arena, t tensor, a0, a1, a2, a3 int32) tensor                     `c:"permute"`
	SetRows         func(a arena, dst, src, indices tensor) tensor                           `c:"set_rows"`

	Rope func(a arena, x, positions, divisors tensor, dims, mode, context int32, base, scale, yarn, gain, fast, slow float32) tensor `c:"rope_ext"`

	Attention          func(a arena, q, k, v, mask tensor, scale, bias, softcap float32) tensor `c:"flash_attn_ext"`
	AttentionPrecision func(tensor, int32)                                                      `c:"flash_attn_ext_set_prec prec_set_acc"`
	AttentionSinks     func(attention, sinks tensor)                                            `c:"flash_attn_ext_add_sinks"`

	Largest       func(a arena, t tensor, count int32) tensor                 `c:"argsort_top_k"`
	MulMatChosen  func(a arena, stack, x, chosen tensor) tensor               `c:"mul_mat_id"`
	AddChosen     func(a arena, x, biases, chosen tensor) tensor              `c:"add_id"`
	ClampedSwiGLU func(a arena, gate, up tensor, alpha, limit float32) tensor `c:"swiglu_oai"`

	Convolve func(a arena, x, taps tensor) tensor `c:"ssm_conv"`
	// b9222's takes no count of snapshots, and ignores it.
	DeltaRule func(a arena, q, k, v, decay, beta, state tensor, snapshots int) tensor `c:"gated_delta_net"`

	LoadBackends func(folder string)                    `c:"backend_load_all_from_path"`
	Devices      func() int                             `c:"backend_dev_count"`
	Device       func(int) device                       `c:"backend_dev_get"`
	DeviceNamed  func(string) device                    `c:"backend_dev_by_name"`
	DeviceOfKind func(Kind) device                      `c:"backend_dev_by_type"`
	Kind         func(device) Kind                      `c:"backend_dev_type"`
	Name         func(device) string                    `c:"backend_dev_name"`
	Description  func(device) string                    `c:"backend_dev_description"`
	Memory       func(d device, free, total *int64)     `c:"backend_dev_memory"`
	Start        func(d device, params uintptr) backend `c:"backend_dev_init"`
	Registry     func(device) uintptr                   `c:"backend_dev_backend_reg"`
	Extension    func(uintptr, string) uintptr          `c:"backend_reg_get_proc_address"`
	Supports     func(backend, tensor) bool             `c:"backend_supports_op"`

	Allocate func(arena, backend) buffer                   `c:"backend_alloc_ctx_tensors"`
	SetUsage func(buffer, int32)                           `c:"backend_buffer_set_usage"`
	Release  func(buffer)                                  `c:"backend_buffer_free"`
	Fill     func(buffer, uint8)                           `c:"backend_buffer_clear"`
	Set      func(t tensor, value uint8, offset, size int) `c:"backend_tensor_memset"`
	Write    func(t tensor, data []byte, offset, size int) `c:"backend_tensor_set"`
	Read     func(t tensor, data []byte, offset, size int) `c:"backend_tensor_get"`

	NewScheduler func(backends []backend, buffers uintptr, count int32, nodes int, parallel, offload bool) scheduler `c:"backend_sched_new"`

	Reserve func(scheduler, graph) bool  `c:"backend_sched_reserve"`
	Dismiss func(scheduler)              `c:"backend_sched_free"`
	Forget  func(scheduler)              `c:"backend_sched_reset"`
	Prepare func(scheduler, graph) bool  `c:"backend_sched_alloc_graph"`
	Compute func(scheduler, graph) int32 `c:"backend_sched_graph_compute"`
}

// loadLibrary fills ggml, and lists the devices.
func loadLibrary() (*Library, error) {
	folder, err := findFolder()
	if err != nil {
		return nil, err
	}
	var libraries []uintptr
	for _, name := range []string{"ggml-base", "ggml"} {
		library, err := openLibrary(filepath.Join(folder, fileName(name)))
		if err != nil {
			return nil, fmt.Errorf("cannot load llama.cpp: %w; %s", err, installAdvice)
		}
		libraries = append(libraries, library)
	}
	bind := func(function any, names ...string) error {
		for _, name := range names {
			for _, library := range libraries {
				if address, err := findSymbol(library, "ggml_"+name); err == nil {
					purego.RegisterFunc(function, address)
					return nil
				}
			}
		}
		return fmt.Errorf("llama.cpp in %s lacks ggml_%s; %s", folder, names[0], installAdvice)
	}
	var version func() string
	if err := bind(&version, "version"); err != nil {
		return nil, err
	}
	found := &Library{Folder: folder, Version: version()}
	_, err = fmt.Sscanf(found.Version, "%d.%d", &loadedVersion[0], &loadedVersion[1])
	if err != nil || slices.Compare(loadedVersion, oldestVersion) < 0 || slices.Compare(loadedVersion, newestVersion) > 0 {
		return nil, fmt.Errorf("llama.cpp in %s has ggml %.20q, and only %d.%d to %d.%d will do; %s",
			folder, found.Version, oldestVersion[0], oldestVersion[1], newestVersion[0], newestVersion[1], installAdvice)
	}
	for field, function := range reflect.ValueOf(&ggml).Elem().Fields() {
		if err := bind(function.Addr().Interface(), strings.Fields(field.Tag.Get("c"))...); err != nil {
			return nil, err
		}
	}
	ggml.LoadBackends(folder)
	if ggml.DeviceOfKind(CPU) == 0 {
		return nil, fmt.Errorf("llama.cpp in %s has no back end for this CPU; %s", folder, installAdvice)
	}
	for i := range ggml.Devices() {
		d := ggml.Device(i)
		described := Device{Name: ggml.Name(d), Description: strings.TrimSpace(ggml.Description(d)), Kind: ggml.Kind(d)}
		ggml.Memory(d, &described.Free, new(int64))
		found.Devices = append(found.Devices, described)
	}
	return found, nil
}

// findFolder never looks in the working directory, where anyone may have left a library.
func findFolder() (string, error) {
	root := strings.TrimSpace(os.Getenv(FolderVariable))
	if root == "" {
		program, err := os.Executable()
		if err != nil {
			return "", err
		}
		root = filepath.Join(filepath.Dir(program), "llama.cpp")
	}
	// An unpacked release, and a prefix on Unix and on Windows.
	for _, within := range []string{".", "lib", "Library/bin"} {
		folder := filepath.Join(root, within)
		if _, err := os.Stat(filepath.Join(folder, fileName("ggml"))); err == nil {
			return filepath.Abs(folder)
		}
	}
	return "", fmt.Errorf("llama.cpp's %s is not in %s; %s", fileName("ggml"), root, installAdvice)
}

func fileName(library string) string {
	switch runtime.GOOS {
	case "windows":
		return library + ".dll"
	case "darwin":
		return "lib" + library + ".dylib"
	}
	return "lib" + library + ".so"
}
