package publisher

import (
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/testmodel"
)

func TestAQuantisedGGUFFileIsPublishedWithAWarning(t *testing.T) {
	for quant, warned := range map[model.Quant]bool{model.Q8_0: true, model.F16: false} {
		var warning string
		m, err := Publish(t.Context(), Options{Model: testmodel.GGUF() + " ", Out: t.TempDir(), Quant: quant, Warn: func(text string) { warning = text }})
		must(t, err)
		if m.Name != "tiny-q8_0.gguf" || strings.Contains(warning, "quantised twice") != warned {
			t.Errorf("%s: published %q with the warning %q", quant, m.Name, warning)
		}
	}
}
