package sample

// Defaults are what a model's authors set for a caller who sets nothing. The zero value has none.
type Defaults struct {
	// Temperature is nil if they gave none.
	Temperature *float64  `json:"temperature,omitempty"`
	TopP        float64   `json:"top_p,omitempty"`
	TopK        int       `json:"top_k,omitempty"`
	MinP        float64   `json:"min_p,omitempty"`
	Penalties   Penalties `json:"penalties,omitzero"`
}

// Params takes the temperature to use if the model has none.
func (d Defaults) Params(temperature float64) Params {
	if d.Temperature != nil {
		temperature = *d.Temperature
	}
	return Params{Temperature: temperature, TopP: d.TopP, TopK: d.TopK, MinP: d.MinP}
}
