//go:build llamacpp

package llamacpp

import "github.com/gimbal/gimbal/internal/model/gguf"

// transposedValues is the most of a matrix that is in f32 and transposed at once.
const transposedValues = 1 << 24

// differentiate has ggml build the backward graph from y, whose gradient is dy, and returns what finds a parameter's gradient.
func (p *program) differentiate(y, dy tensor) (gradientOf func(tensor) tensor) {
	a, g := p.arena, ggml.NewGraph(p.arena, uintptr(p.nodes), true)
	ggml.Expand(g, y)
	given := make([]tensor, ggml.Nodes(g)+1)
	given[ggml.Nodes(g)-1] = dy
	// ggml insists on a loss. This one leads nowhere, since the real one is at the entry.
	loss := ggml.NewTensor(a, gguf.F32, 1, 1)
	ggml.SetParameter(loss)
	ggml.SetLoss(loss)
	ggml.Expand(g, loss)
	ggml.ExpandBackward(a, g, given)
	for i := range ggml.Nodes(g) {
		switch node := ggml.Node(g, i); ggml.Operation(node) {
		case "RMS_NORM_BACK": // In b9222 it may be given its operand's memory, and the CPU's then overwrites that too soon.
			ggml.SetOutput(node.Sources[0])
		case "OUT_PROD":
			same := outerProduct(a, node.Sources[0], node.Sources[1])
			node.Op, node.Params, node.Sources = same.Op, same.Params, same.Sources
		}
	}
	return func(parameter tensor) tensor { return ggml.Gradient(g, parameter) }
}

// outerProduct gives what OUT_PROD does, through ordinary products. ggml takes every product back by that operation,
// which Metal and b9222's Vulkan lack, and which CUDA has only for f32.
func outerProduct(a arena, left, right tensor) (sum tensor) {
	right = contiguous(a, ggml.Transpose(a, right))
	term := func(left, right tensor) tensor {
		if left.Type != gguf.F32 {
			left = ggml.Cast(a, left, gguf.F32)
		}
		return product(a, ggml.Copy(a, ggml.Transpose(a, left)), right)
	}
	cols, rows := left.Size[0], left.Size[1]
	if cols*rows <= transposedValues || left.Size[2] > 1 {
		return term(left, right)
	}
	for first, step := 0, transposedValues/cols; first < rows; first += step {
		count := min(step, rows-first)
		next := term(
			ggml.View2(a, left, cols, count, left.Strides[1], first*left.Strides[1]),
			ggml.Copy(a, ggml.View2(a, right, count, right.Size[1], right.Strides[1], first*right.Strides[0])),
		)
		if sum != nil {
			next = ggml.Add(a, sum, next)
		}
		sum = next
	}
	return sum
}

func contiguous(a arena, t tensor) tensor {
	if ggml.Contiguous(t) {
		return t
	}
	return ggml.Copy(a, t)
}
