package publisher

import (
	"fmt"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
)

func (o Options) warnOfRequantising(source *model.Checkpoint) {
	if o.Warn != nil && len(source.Quantised) > 0 && o.Quant != model.F32 && o.Quant != model.F16 {
		o.Warn(fmt.Sprintf("this file is already quantised (%s). Publishing turns its weights and rounds them again, to %s, "+
			"so they are quantised twice and the losses add up. For the best answers, publish the f16 or bf16 original.",
			strings.Join(source.Quantised, ", "), o.Quant))
	}
}
