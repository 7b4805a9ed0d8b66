package refresh

import (
	"errors"
	"slices"
)

// A holder normally has one share, and during a refresh two and one step. Only entries that cannot hear each other cause more.
const (
	// MaxShares bounds a holder's shares, besides the one on trial.
	MaxShares = 8
	// MaxSteps bounds its steps.
	MaxSteps = 32
)

// A Share is a holder's copy of its seat's share of one epoch.
type Share struct {
	Record Record `json:"record"`
	// Sum is the checksum of its bytes, by which an entry tells one copy from the next.
	Sum uint32 `json:"sum"`
}

// Holdings are what a holder has saved.
type Holdings struct {
	// Shares are in the order of their epochs.
	Shares []Share `json:"shares"`
	Steps  []Step  `json:"steps,omitempty"`
	// Trial is a share that was fetched, and that no entry has yet verified. Nothing counts on it, so it may be replaced.
	Trial *Share `json:"trial,omitempty"`
}

// Share returns the share of an epoch, unless it is missing or on trial.
func (h Holdings) Share(epoch Epoch) (Share, bool) {
	if i := slices.IndexFunc(h.Shares, func(s Share) bool { return s.Record.Epoch() == epoch }); i >= 0 {
		return h.Shares[i], true
	}
	return Share{}, false
}

func (h Holdings) hasShare(epoch Epoch) bool {
	_, found := h.Share(epoch)
	return found
}

func (h Holdings) hasStep(to Epoch) bool {
	return slices.ContainsFunc(h.Steps, func(s Step) bool { return s.Record.Epoch() == to })
}

// Check refuses holdings that no honest holder would report.
func (h Holdings) Check() (err error) {
	if len(h.Shares) > MaxShares || len(h.Steps) > MaxSteps {
		return errors.New("too many shares or steps")
	}
	for _, share := range h.Shares {
		err = errors.Join(err, share.Record.Check())
	}
	for _, step := range h.Steps {
		err = errors.Join(err, step.Record.Check())
	}
	if h.Trial != nil {
		err = errors.Join(err, h.Trial.Record.Check())
	}
	return err
}
