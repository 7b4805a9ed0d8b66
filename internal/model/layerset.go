package model

import "strings"

// A LayerSet has a 1 for each of a model's layers that is in the set, and a 0 for each other. The empty set is "".
// It is a string so that configs can be compared.
type LayerSet string

// layersWhere returns the set of those of a model's layers that pass a test.
func layersWhere(layers int, in func(layer int) bool) LayerSet {
	marks := make([]byte, min(max(layers, 0), maxLayers))
	for i := range marks {
		if marks[i] = '0'; in(i) {
			marks[i] = '1'
		}
	}
	if !strings.Contains(string(marks), "1") {
		return ""
	}
	return LayerSet(marks)
}

// Has reports whether a layer is in the set.
func (s LayerSet) Has(layer int) bool { return layer < len(s) && s[layer] == '1' }

func (s LayerSet) fits(layers int) bool {
	return s == layersWhere(layers, s.Has)
}
