package kernel

// RotateHalves turns each pair a[i], b[i] by the angle that has cos[i] and sin[i], or with a direction of -1 back.
func (t Tier) RotateHalves(a, b, cos, sin []float32, direction float32) {
	b, cos, sin = b[:len(a):len(b)], cos[:len(a):len(cos)], sin[:len(a):len(sin)]
	n := t.learnPart(len(a))
	if n > 0 {
		rotateHalvesVector(&a[0], &b[0], &cos[0], &sin[0], n, direction)
	}
	for i := n; i < len(a); i++ {
		a[i], b[i] = rotate(a[i], b[i], cos[i], sin[i]*direction)
	}
}

// RotateNeighbours is RotateHalves for pairs that lie side by side.
func (t Tier) RotateNeighbours(pairs, cos, sin []float32, direction float32) {
	cos, sin = cos[:len(pairs)/2:len(cos)], sin[:len(pairs)/2:len(sin)]
	n := t.learnPart(len(pairs))
	if n > 0 {
		rotateNeighboursVector(&pairs[0], &cos[0], &sin[0], n, direction)
	}
	for i := n / 2; i < len(cos); i++ {
		pairs[2*i], pairs[2*i+1] = rotate(pairs[2*i], pairs[2*i+1], cos[i], sin[i]*direction)
	}
}

func rotate(a, b, cos, sin float32) (float32, float32) { return a*cos - b*sin, a*sin + b*cos }
