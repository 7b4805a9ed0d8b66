package web

// Training is how far the demo's model has come from nothing.
type Training struct {
	Tokens int64 `json:"tokens"`
	Total  int64 `json:"total"`
	// Each point is the tokens so far, and a loss.
	Losses  [][2]float64 `json:"losses"`
	HeldOut [][2]float64 `json:"held_out"`
	Samples []Sample     `json:"samples"`
	Done    bool         `json:"done"`
	Waiting string       `json:"waiting,omitempty"`
	Error   string       `json:"error,omitempty"`
}

// A Sample is what a release wrote.
type Sample struct {
	Tokens   int64  `json:"tokens"`
	Revision int    `json:"revision"`
	Text     string `json:"text"`
}
