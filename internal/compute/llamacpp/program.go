//go:build llamacpp

package llamacpp

import (
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A program is one graph at a time, with the memory in which it runs.
type program struct {
	arena     arena
	nodes     int
	backends  []backend
	scheduler scheduler

	graph   graph
	inputs  map[string]tensor
	outputs []tensor
}

func newArena(tensors int) arena {
	// A backward pass needs a second graph, with room for gradients.
	graphs := ggml.GraphOverhead(uintptr(tensors), false) + ggml.GraphOverhead(uintptr(tensors), true)
	return ggml.Init(initParams{Size: uintptr(tensors)*ggml.TensorOverhead() + graphs, NoAlloc: true})
}

func newProgram(backends []backend, nodes int) *program {
	return &program{
		arena: newArena(nodes), nodes: nodes, backends: backends, inputs: map[string]tensor{},
		scheduler: ggml.NewScheduler(backends, 0, int32(len(backends)), nodes, false, false),
	}
}

func (p *program) free() {
	ggml.Dismiss(p.scheduler)
	ggml.Free(p.arena)
}

// begin starts a new graph.
func (p *program) begin() {
	ggml.Forget(p.scheduler)
	ggml.Reset(p.arena)
	clear(p.inputs)
	p.graph, p.outputs = ggml.NewGraph(p.arena, uintptr(p.nodes), false), nil
}

// input makes a tensor when it is first asked for, since one that no operation reads would get no memory.
func (p *program) input(name string, t gguf.Type, cols, rows int) tensor {
	if p.inputs[name] == nil {
		p.inputs[name] = ggml.NewTensor(p.arena, t, cols, rows)
		ggml.SetInput(p.inputs[name])
	}
	return p.inputs[name]
}

func (p *program) output(t tensor) {
	ggml.SetOutput(t)
	ggml.Expand(p.graph, t)
	p.outputs = append(p.outputs, t)
}

// lacking names an operation of the graph that the device cannot do, and that the scheduler would quietly hand to the CPU.
func (p *program) lacking() string {
	for i := range ggml.Nodes(p.graph) {
		if node := ggml.Node(p.graph, i); !ggml.Supports(p.backends[0], node) {
			return ggml.Operation(node)
		}
	}
	return ""
}

// reserve takes at once the memory for the largest graph, so that none is needed in mid-answer. That graph cannot then run.
func (p *program) reserve() error {
	if operation := p.lacking(); operation != "" {
		return fmt.Errorf("it cannot do %s at this model's sizes; try another of llama.cpp's back ends, or pass --device cpu", operation)
	}
	if !ggml.Reserve(p.scheduler, p.graph) {
		return errOutOfMemory
	}
	return nil
}

// prepare readies a new graph's inputs for writing.
func (p *program) prepare() error {
	if !ggml.Prepare(p.scheduler, p.graph) {
		return errOutOfMemory
	}
	return nil
}

// write fills an input, if the graph has it.
func (p *program) write(name string, data []byte) {
	if input := p.inputs[name]; input != nil {
		write(input, data)
	}
}

// run appends the outputs to results.
func (p *program) run(results []float32) ([]float32, error) {
	if status := ggml.Compute(p.scheduler, p.graph); status != 0 {
		return nil, fmt.Errorf("llama.cpp failed with status %d; %s", status, driverAdvice)
	}
	for _, t := range p.outputs {
		results = appendValues(results, t)
	}
	return results, nil
}

func elements(t tensor) int { return t.Size[0] * t.Size[1] * t.Size[2] * t.Size[3] }

func write(t tensor, data []byte) { ggml.Write(t, data, 0, len(data)) }

func appendValues(values []float32, t tensor) []float32 {
	held := len(values)
	values = slices.Grow(values, elements(t))[:held+elements(t)]
	data := bytesOf(values[held:])
	ggml.Read(t, data, 0, len(data))
	return values
}
