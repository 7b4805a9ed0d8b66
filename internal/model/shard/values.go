package shard

import (
	"io"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/model"
)

// WriteValues writes a shard whose weights are already in its basis and its order of rows. It asks for
// each matrix and vector by name. The bytes depend only on the arguments.
func WriteValues(w io.Writer, c model.Config, layers model.Range, quant model.Quant, weights func(name string) []float32) error {
	var encoded []byte
	return layout{Config: c, layers: layers, quant: quant}.write(w, func(r recipe, file io.Writer) error {
		values, cols := r.constant, r.info.Cols
		if values == nil {
			values = weights(r.Name)
		}
		rowBytes := r.info.Type.RowBytes(cols)
		for first := 0; first < r.info.Rows; first += pieceLen {
			rows := min(pieceLen, r.info.Rows-first)
			encoded = xslices.Resize(encoded, rows*rowBytes)
			if err := encodeRow(r.info.Type, encoded, values[first*cols:][:rows*cols]); err != nil {
				return err
			}
			if _, err := file.Write(encoded); err != nil {
				return err
			}
		}
		return nil
	})
}
