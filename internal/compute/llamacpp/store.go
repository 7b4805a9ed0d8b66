package llamacpp

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// transferValues is how many values cross together, unless one tensor has more. Sessions' passes go in between.
const transferValues = 1 << 22

// A mirror is values in the peer's memory that have a tensor on the device.
type mirror struct {
	name       string
	rows, cols int // of the tensor
	values     []float32
	transposed bool
}

// addFrom adds the tensor's values to the peer's.
func (m mirror) addFrom(tensor []float32) {
	for i, v := range tensor {
		m.values[m.index(i)] += v
	}
}

func (m mirror) copyTo(tensor []float32) {
	for i := range tensor {
		tensor[i] = m.values[m.index(i)]
	}
}

func (m mirror) index(inTensor int) int {
	if m.transposed {
		return inTensor%m.cols*m.rows + inTensor/m.cols
	}
	return inTensor
}

// A store is a set of tensors in f32 on the device.
type store struct {
	worker *process
	id     storeID
}

// ID is zero for a nil store.
func (s *store) ID() storeID {
	if s == nil {
		return 0
	}
	return s.id
}

// newStore makes zeros in the mirrors' shapes.
func (p *process) newStore(mirrors []mirror, learns bool) (*store, error) {
	p.storesMu.Lock()
	p.stores++
	c := &creation{Store: p.stores, Learns: learns}
	p.storesMu.Unlock()
	for _, m := range mirrors {
		c.Tensors = append(c.Tensors, gguf.Info{Name: m.name, Type: gguf.F32, Rows: m.rows, Cols: m.cols})
	}
	if _, err := p.call(passTimeout, &request{Create: c}, nil, nil); err != nil {
		return nil, err
	}
	return &store{p, c.Store}, nil
}

// drop does not wait: the worker frees the store before its next request.
func (p *process) drop(id storeID) {
	p.storesMu.Lock()
	defer p.storesMu.Unlock()
	p.dropped = append(p.dropped, id)
}

func (p *process) takeDropped() (ids []storeID) {
	p.storesMu.Lock()
	defer p.storesMu.Unlock()
	ids, p.dropped = p.dropped, nil
	return ids
}

// put copies the mirrors' values to the device.
func (s *store) put(mirrors []mirror) error {
	return s.inTransfers(mirrors, func(t *transfer, mirrors []mirror, values []float32) error {
		rest := values
		for _, m := range mirrors {
			m.copyTo(rest[:len(m.values)])
			rest = rest[len(m.values):]
		}
		_, err := s.worker.call(passTimeout, &request{Put: t}, values, nil)
		return err
	})
}

// drain adds the device's values to the mirrors', and leaves zeros there.
func (s *store) drain(mirrors []mirror) error {
	return s.inTransfers(mirrors, func(t *transfer, mirrors []mirror, values []float32) error {
		if _, err := s.worker.call(passTimeout, &request{Take: t}, nil, values); err != nil {
			return err
		}
		for _, m := range mirrors {
			m.addFrom(values[:len(m.values)])
			values = values[len(m.values):]
		}
		return nil
	})
}

func (s *store) inTransfers(mirrors []mirror, move func(*transfer, []mirror, []float32) error) error {
	var values []float32
	for len(mirrors) > 0 {
		t, size := &transfer{Store: s.id}, 0
		for _, m := range mirrors {
			if size > 0 && size+len(m.values) > transferValues {
				break
			}
			t.Names, size = append(t.Names, m.name), size+len(m.values)
		}
		values = xslices.Resize(values, size)
		if err := move(t, mirrors[:len(t.Names)], values); err != nil {
			return err
		}
		mirrors = mirrors[len(t.Names):]
	}
	return nil
}
