package testmodel

import (
	"slices"

	"github.com/gimbal/gimbal/internal/model"
)

// Unfolded gives the matrices of a Llama's stages the names and order of rows that transformers uses. It asks for each by its name in the whole model.
func Unfolded(c model.Config, matrix func(name string) []float32) (tensors []Tensor) {
	for _, weight := range c.Weights() {
		t := weight.Parts[0]
		values := slices.Repeat([]float32{1}, int(t.Len())) // A stage has no scales for its norms.
		if t.Role == model.Matrix {
			for row := range t.Rows {
				copy(values[row*t.Cols:][:t.Cols], matrix(t.Name)[t.GGUFRow(row)*t.Cols:])
			}
		}
		tensors = append(tensors, Tensor{weight, values})
	}
	return tensors
}
