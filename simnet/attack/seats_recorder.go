package attack

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/seat"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/transform/refresh"
)

// intruderPrefix begins the name of each holder that the attacker runs.
const intruderPrefix = "intruder-"

// A seatRecorder keeps every share of the attacker's holders. It also keeps what any holder of a watched seat receives,
// as if the entry always chose the attacker's.
type seatRecorder struct {
	layout blind.Layout

	mu     sync.Mutex
	shares []attacker.Share
	kept   map[seatEpoch]bool
	// inputs and gradients are by seat, and have only those that are watched.
	inputs, gradients map[int]*attacker.Masked
}

type seatEpoch struct {
	seat  int
	epoch refresh.Epoch
}

// hooks are those of a seat's holder.
func (r *seatRecorder) hooks(name string, number int) node.Hooks {
	return node.Hooks{WrapProduct: func(p seat.Product, run func() error) error {
		if strings.HasPrefix(name, intruderPrefix) {
			r.keepShare(number, p.Epoch, p.Share)
		}
		err := run()
		if err == nil {
			r.note(number, p)
		}
		return err
	}}
}

func (r *seatRecorder) keepShare(seat int, epoch refresh.Epoch, share []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if key := (seatEpoch{seat, epoch}); !r.kept[key] {
		r.kept[key], r.shares = true, append(r.shares, attacker.NewShare(r.layout, seat, slices.Clone(share)))
	}
}

func (r *seatRecorder) note(number int, p seat.Product) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var m *attacker.Masked
	if p.Site == 0 && !p.Transposed {
		m = r.inputs[number]
	} else if p.Site == len(r.layout.Sites)-1 && p.Transposed {
		m = r.gradients[number]
	}
	if m == nil {
		return
	}
	residues := slices.Collect(slices.Chunk(p.Masked, len(p.Masked)/len(m.Residues)))
	if bytes.Equal(residues[0], residues[1]) { // The entry is checking a share, with small values and no mask.
		return
	}
	for prime := range m.Residues {
		m.Residues[prime] = append(m.Residues[prime], residues[prime]...)
	}
}

// record returns what some seats receive during a task of so many tokens. If other products come among them, it does the task again.
func (r *seatRecorder) record(seats []int, tokens int, task func() error) (inputs, gradients []attacker.Masked, err error) {
	const tries = 4
	for range tries {
		r.watch(seats)
		err := task()
		seenInputs, seenGradients := r.watch(nil)
		if err != nil {
			return nil, nil, err
		}
		inputs, gradients = nil, nil
		for _, seat := range seats {
			in, back := seenInputs[seat], seenGradients[seat]
			if size := len(back.Residues[0]); len(in.Residues[0]) == tokens*in.Cols && (size == 0 || size == tokens*back.Cols) {
				inputs, gradients = append(inputs, *in), append(gradients, *back)
			}
		}
		if len(inputs) == len(seats) {
			return inputs, gradients, nil
		}
	}
	return nil, nil, fmt.Errorf("in %d tries, seats %v never got just the %d tokens that were sent", tries, seats, tokens)
}

// watch begins to record some seats, and returns what was recorded before.
func (r *seatRecorder) watch(seats []int) (inputs, gradients map[int]*attacker.Masked) {
	r.mu.Lock()
	defer r.mu.Unlock()
	inputs, gradients = r.inputs, r.gradients
	r.inputs, r.gradients = map[int]*attacker.Masked{}, map[int]*attacker.Masked{}
	first, last := r.layout.Sites[0], r.layout.Sites[len(r.layout.Sites)-1]
	for _, seat := range seats {
		r.inputs[seat] = &attacker.Masked{Seat: seat, Cols: first.Inputs, Residues: make([][]byte, first.Primes)}
		r.gradients[seat] = &attacker.Masked{Seat: seat, Cols: last.Outputs, Residues: make([][]byte, last.Primes)}
	}
	return inputs, gradients
}
