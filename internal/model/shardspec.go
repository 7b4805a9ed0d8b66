package model

import (
	"fmt"
	"slices"
)

// Seats is the number of seats in a blind stage. A product of two shares of degree 1 has degree 2, so it takes three.
const Seats = 3

// A ShardSpec describes the weights that one stage of a publication holds.
type ShardSpec struct {
	Stage  int
	Config Config
	Layers Range
	// Blind is the entry's last layers, whose matrices are at seats. It is empty in other stages.
	Blind Range
	Quant Quant
	Bytes int64
}

// IsBlind reports whether a tensor is a matrix that the shard leaves to seats.
func (s ShardSpec) IsBlind(t Tensor) bool { return t.Role == Matrix && s.Blind.Contains(t.Layer) }

// Tensors lists those of the shard, in the file's order.
func (s ShardSpec) Tensors() []Tensor {
	tensors := slices.DeleteFunc(s.Config.ShardTensors(s.Layers), s.IsBlind)
	for layer := s.Blind.First; layer < s.Blind.End; layer++ {
		for number, site := range s.Config.Layer(layer).Sites() {
			tensors = append(tensors, Tensor{Name: BlindKeyName(layer, number), Role: BlindKey, Rows: BlindKeyBytes(site.Inputs, site.Outputs()), Cols: 1, Layer: layer, Site: number})
		}
	}
	return tensors
}

// BlindKeyName names the key of a blind layer's site.
func BlindKeyName(layer, site int) string {
	return LayerTensor(layer, fmt.Sprintf("gimbal.blind_key.%d", site))
}

// BlindKeyBytes is the size of a site's key: a scale for each row, two pairs of check vectors, and the longest column's length.
func BlindKeyBytes(inputs, outputs int) int { return 4*outputs + 2*8*(inputs+outputs) + 8 }
