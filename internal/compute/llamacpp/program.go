//go:build llamacpp

package llamacpp

import (
	"fmt"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A shape is all that differs between two graphs of one program.
type shape struct {
	rows int
	// Attention looks at so many cells, from the first.
	first, cells int
}

// A program is a graph from states to results, which is built again only when its shape changes.
type program struct {
	arena     arena
	nodes     int
	device    backend
	scheduler scheduler
	build     func(p *program, states tensor) (results tensor)
	width     int

	shape           shape
	graph           graph
	states, results tensor
}

func newArena(tensors int) arena {
	return ggml.Init(initParams{Size: uintptr(tensors)*ggml.TensorOverhead() + ggml.GraphOverhead(uintptr(tensors), false), NoAlloc: true})
}

// newProgram takes at once the memory for the largest shape, so that none is needed in mid-answer. The first back end
// must be able to do all of it, or the scheduler would quietly hand parts to the CPU.
func newProgram(backends []backend, nodes, width int, largest shape, build func(*program, tensor) tensor) (*program, error) {
	p := &program{arena: newArena(nodes), nodes: nodes, device: backends[0], build: build, width: width}
	p.scheduler = ggml.NewScheduler(backends, 0, int32(len(backends)), nodes, false, false)
	p.rebuild(largest)
	for i := range ggml.Nodes(p.graph) {
		if node := ggml.Node(p.graph, i); !ggml.Supports(p.device, node) {
			return nil, fmt.Errorf("it cannot do %s at this model's sizes; try another of llama.cpp's back ends, or pass --device cpu", ggml.Operation(node))
		}
	}
	if !ggml.Reserve(p.scheduler, p.graph) {
		return nil, errOutOfMemory
	}
	p.shape = shape{}
	return p, nil
}

func (p *program) rebuild(s shape) {
	ggml.Forget(p.scheduler)
	ggml.Reset(p.arena)
	p.shape, p.graph = s, ggml.NewGraph(p.arena, uintptr(p.nodes), false)
	p.states = p.input(gguf.F32, p.width, s.rows)
	p.results = p.build(p, p.states)
	ggml.SetOutput(p.results)
	ggml.Expand(p.graph, p.results)
}

func (p *program) input(t gguf.Type, cols, rows int) tensor {
	input := ggml.NewTensor(p.arena, t, cols, rows)
	ggml.SetInput(input)
	return input
}

// prepare readies the inputs for writing.
func (p *program) prepare(s shape) error {
	if s == p.shape {
		return nil
	}
	p.rebuild(s)
	if !ggml.Prepare(p.scheduler, p.graph) {
		return errOutOfMemory
	}
	return nil
}

func (p *program) run(states, results []float32) error {
	write(p.states, bytesOf(states))
	if status := ggml.Compute(p.scheduler, p.graph); status != 0 {
		return fmt.Errorf("llama.cpp failed with status %d; %s", status, driverAdvice)
	}
	data := bytesOf(results)
	ggml.Read(p.results, data, 0, len(data))
	return nil
}

func write(t tensor, data []byte) { ggml.Write(t, data, 0, len(data)) }
