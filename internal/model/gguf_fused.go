package model

import (
	"io"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// ggufFusions has the projections that llama.cpp's converter may join, row after row, under each name.
var ggufFusions = map[string][]string{
	"attn_qkv": {Query, Key, Value}, Up: {Gate, Up}, "attn_qkv_gate": {DeltaQKV, DeltaGate}, "ssm_beta_alpha": {DeltaBeta, DeltaAlpha},
}

// splitFused replaces each fused tensor by its parts. It leaves one whose shape is not theirs, for the caller to refuse.
func (c Config) splitFused(tensors map[string]gguf.Stored) {
	wanted := map[string]Tensor{}
	for _, t := range c.Tensors() {
		wanted[t.Name] = t
	}
	for layer := range c.Layers {
		for name, projections := range ggufFusions {
			for _, suffix := range []string{".weight", ".bias"} {
				var parts []Tensor
				for _, p := range projections {
					parts = append(parts, wanted[LayerTensor(layer, p+suffix)])
				}
				splitTensor(tensors, LayerTensor(layer, name+suffix), parts)
			}
		}
	}
}

func splitTensor(tensors map[string]gguf.Stored, name string, parts []Tensor) {
	whole, joined := tensors[name], parts[0]
	for _, part := range parts[1:] {
		joined.Rows += part.Rows
	}
	shape, isNeeded := joined.Info(F32), joined.Name != "" && tensors[joined.Name].Data == nil
	if !isNeeded || whole.Data == nil || !whole.Type.Decodes() || whole.Rows != shape.Rows || whole.Cols != shape.Cols {
		return
	}
	delete(tensors, name)
	var offset int64
	for _, part := range parts {
		info := part.Info(F32)
		info.Type = whole.Type
		tensors[part.Name] = gguf.Stored{Info: info, Data: io.NewSectionReader(whole.Data, offset, info.Size())}
		offset += info.Size()
	}
}
