package engine

// A SiteID names one site of a stage. Layer counts from the stage's first, or for Products from the shard's, and Site indexes model.Layer.Sites.
type SiteID struct{ Layer, Site int }

// Products multiplies by the matrices of a stage's blind layers, a site at a time. The stage does the rest: norms, biases,
// attention, activations and adapters. So an implementation keeps nothing between calls, and may be remote.
//
// Each slice has a row for each token, and is only lent. A matrix W is [outputs, inputs], and a site's matrices are in
// the order of its projections. Serving and each tape may call at the same time. After an error the results may hold anything.
type Products interface {
	// Multiply sets outputs[i] to input W', where W is the site's matrix i, or with add it adds that to them.
	Multiply(id SiteID, outputs [][]float32, input []float32, add bool) error
	// MultiplyTransposed sets dst to the sum of gradients[i] W over the site's matrices.
	MultiplyTransposed(id SiteID, dst []float32, gradients [][]float32) error
}

func (p *pass) multiply(s *site, input []float32, outputs [][]float32) error {
	if !s.isBlind() {
		p.local.multiply(s, input, !s.Reads(), outputs...)
		return nil
	}
	p.stage.pool.end() // The pool's threads must not spin through a round trip.
	defer p.stage.pool.begin()
	return p.stage.products.Multiply(s.inShard, outputs, input, !s.Reads())
}

func (p *pass) multiplyTransposed(s *site, dst []float32, gradients [][]float32) error {
	if !s.isBlind() {
		p.local.multiplyTransposed(s, dst, gradients)
		return nil
	}
	p.stage.pool.end()
	defer p.stage.pool.begin()
	return p.stage.products.MultiplyTransposed(s.inShard, dst, gradients)
}

// localProducts multiplies by the weights in the stage's own memory. It has buffers, so each pass has its own.
type localProducts struct {
	stage     *Stage
	quantiser quantiser
	product   product
	targets   []target
}

func (l *localProducts) multiply(s *site, input []float32, add bool, outputs ...[]float32) {
	l.targets = l.targets[:0]
	for i, dst := range outputs {
		l.targets = append(l.targets, target{weights: s.projections[i].matrix, dst: dst, add: add})
	}
	l.product.compute(l.stage.pool, l.quantiser.compute(l.stage.pool, input, s.projections[0].matrix), l.targets...)
	clear(l.targets)
}

func (l *localProducts) multiplyTransposed(s *site, dst []float32, gradients [][]float32) {
	for i, gradient := range gradients {
		transpose := l.stage.transposeOf(s.projections[i].matrix)
		l.product.compute(l.stage.pool, l.quantiser.compute(l.stage.pool, gradient, transpose), target{weights: transpose, dst: dst, add: i > 0})
	}
}
