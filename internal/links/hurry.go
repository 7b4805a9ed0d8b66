package links

// Hurry rotates each outgoing link now, or as soon as its neighbour allows.
func (l *Links) Hurry() { l.do(l.mesh.Hurry) }
