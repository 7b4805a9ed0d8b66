package refresh

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// ErrFull is why a holder cannot take another share.
var ErrFull = errors.New("its disk has no room for another share; free some space, and it goes on by itself")

// A Disk is a holder's saved state. A change that returns nil has been saved, and a crash leaves each whole or not begun.
type Disk interface {
	Holdings() Holdings
	// HasRoom reports whether one more share fits.
	HasRoom() bool
	SaveStep(Step) error
	// Build saves the share to which a step leads.
	Build(Step) error
	// Fetch gets a share from a sponsor, or from the entry if there is none, and puts it on trial.
	Fetch(record Record, sponsor peer.ID) error
	KeepTrial() error
	RemoveTrial() error
	RemoveShare(Epoch) error
	RemoveStep(to Epoch) error
}

// A Report is what a holder tells each entry, whenever it changes.
type Report struct {
	Holdings
	// Leaving says that the holder is going for good.
	Leaving bool `json:"leaving,omitempty"`
}

// An Order is what an entry asks of a holder. One field is set. Orders may be repeated, and may come late.
type Order struct {
	// Prepare has the holder save a seed, and build the new share beside the old.
	Prepare *Step  `json:"prepare,omitempty"`
	Fetch   *Fetch `json:"fetch,omitempty"`
	// Keep names a share on trial that has been verified.
	Keep *Share `json:"keep,omitempty"`
	// Commit names an epoch that all three seats have saved. The holder erases what came before it.
	Commit Epoch `json:"commit,omitzero"`
}

// A Fetch has a joiner get a share.
type Fetch struct {
	Record Record `json:"record"`
	// Sponsor is a holder of the same seat. Without one, the entry repairs the seat from Sources.
	Sponsor peer.ID        `json:"sponsor,omitempty"`
	Sources [Seats]peer.ID `json:"-"`
	// Failed is the checksum of a share on trial that was wrong.
	Failed *uint32 `json:"failed,omitempty"`
}

// Obey carries out an entry's order. A holder obeys one at a time.
func Obey(disk Disk, order Order) error {
	switch {
	case order.Prepare != nil:
		return prepare(disk, *order.Prepare)
	case order.Fetch != nil:
		return fetch(disk, *order.Fetch)
	case order.Keep != nil:
		return keep(disk, *order.Keep)
	}
	return commit(disk, order.Commit)
}

func prepare(disk Disk, step Step) error {
	held, to := disk.Holdings(), step.Record.Epoch()
	switch err := step.Record.Check(); {
	case err != nil || held.hasShare(to):
		return err
	case !held.hasShare(step.Record.From):
		return fmt.Errorf("it has no share of epoch %s", step.Record.From)
	case held.hasStep(to):
	case len(held.Steps) >= MaxSteps:
		return fmt.Errorf("it already has %d unfinished refreshes", MaxSteps)
	default:
		if err := disk.SaveStep(step); err != nil {
			return err
		}
	}
	if err := makeRoom(disk, step.Record.From); err != nil {
		return err
	}
	return disk.Build(step)
}

func fetch(disk Disk, order Fetch) error {
	held, epoch := disk.Holdings(), order.Record.Epoch()
	onTrial := held.Trial != nil && held.Trial.Record.Epoch() == epoch && (order.Failed == nil || *order.Failed != held.Trial.Sum)
	if err := order.Record.Check(); err != nil || onTrial || held.hasShare(epoch) { // Another entry was first.
		return err
	}
	if err := makeRoom(disk, Epoch{}); err != nil {
		return err
	}
	return disk.Fetch(order.Record, order.Sponsor)
}

func keep(disk Disk, verified Share) error {
	if trial := disk.Holdings().Trial; trial == nil || trial.Sum != verified.Sum || trial.Record.Epoch() != verified.Record.Epoch() {
		return nil
	}
	return disk.KeepTrial()
}

// makeRoom gives up only shares that can be built again, and so loses no epoch.
func makeRoom(disk Disk, needed Epoch) error {
	if err := disk.RemoveTrial(); err != nil {
		return err
	}
	for held := disk.Holdings(); len(held.Shares) >= MaxShares || !disk.HasRoom(); held = disk.Holdings() {
		spare := slices.IndexFunc(held.Shares, func(share Share) bool {
			epoch := share.Record.Epoch()
			return epoch != needed && held.hasStep(epoch) && held.hasShare(share.Record.From) &&
				!slices.ContainsFunc(held.Steps, func(s Step) bool { return s.Record.From == epoch })
		})
		if spare < 0 {
			return ErrFull
		}
		if err := disk.RemoveShare(held.Shares[spare].Record.Epoch()); err != nil {
			return err
		}
	}
	return nil
}

func commit(disk Disk, epoch Epoch) error {
	old := disk.Holdings().before(epoch)
	for _, step := range old.Steps { // Seeds go first, so that a crash leaves none without the share that it applies to.
		if err := disk.RemoveStep(step.Record.Epoch()); err != nil {
			return err
		}
	}
	for _, share := range old.Shares {
		if err := disk.RemoveShare(share.Record.Epoch()); err != nil {
			return err
		}
	}
	if old.Trial != nil {
		return disk.RemoveTrial()
	}
	return nil
}

// before returns what the commit of an epoch erases. That spares whatever is needed to build the epoch, or a later one.
func (h Holdings) before(epoch Epoch) (old Holdings) {
	var needed []Epoch
	for _, step := range h.Steps {
		to, from := step.Record.Epoch(), step.Record.From
		switch {
		case from.Compare(epoch) >= 0:
		case to.Compare(epoch) >= 0 && !h.hasShare(to) && h.hasShare(from):
			needed = append(needed, from)
		default:
			old.Steps = append(old.Steps, step)
		}
	}
	for _, share := range h.Shares {
		if e := share.Record.Epoch(); e.Compare(epoch) < 0 && !slices.Contains(needed, e) {
			old.Shares = append(old.Shares, share)
		}
	}
	if h.Trial != nil && h.Trial.Record.Epoch().Compare(epoch) < 0 {
		old.Trial = h.Trial
	}
	return old
}

func (h Holdings) isEmpty() bool { return len(h.Shares)+len(h.Steps) == 0 && h.Trial == nil }
