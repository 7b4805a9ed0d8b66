package model

// A ShardSpec describes the weights that one stage of a publication holds.
type ShardSpec struct {
	Stage  int
	Config Config
	Layers Range
	Quant  Quant
	Bytes  int64
}
