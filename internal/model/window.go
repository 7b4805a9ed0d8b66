package model

import "fmt"

// The entries of config.json's layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
	linearAttention  = "linear_attention"
)

// layerIs goes by layer_types, or else by the family's rule.
func (h hfConfig) layerIs(layer int, layerType string, otherwise bool) bool {
	if layer < len(h.LayerTypes) {
		return h.LayerTypes[layer] == layerType
	}
	return otherwise
}

func everyLayerSlides(hfConfig, int) bool { return true }

// readWindow comes after the family has said which layers are recurrent.
func (h hfConfig) readWindow(c *Config) error {
	for layer, kind := range h.LayerTypes {
		if kind != fullAttention && kind != slidingAttention && (kind != linearAttention || !c.Recurrent.Has(layer)) {
			return fmt.Errorf("layer type %.40q is not supported for layer %d of a %s model; choose another model", kind, layer, c.Architecture)
		}
	}
	if slides := c.family().slides; slides != nil && h.Window != nil {
		c.setWindow(*h.Window, func(layer int) bool { return slides(h, layer) })
	}
	return nil
}

// setWindow leaves out a window that no text can fill.
func (c *Config) setWindow(tokens int, slides func(layer int) bool) {
	if tokens >= c.Context {
		return
	}
	if c.Sliding = layersWhere(c.Layers, slides); c.Sliding != "" {
		c.Window = tokens
	}
}
