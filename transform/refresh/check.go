package refresh

import (
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A Check asks the entry to probe some holders' shares of one epoch, of at least two seats.
type Check struct {
	Epoch    Epoch
	Subjects []Subject

	holdings []*holding
}

// A Subject is a holder to probe.
type Subject struct {
	ID   peer.ID
	Seat int
	// Spare says that another holder could serve its seat, so the check need not wait long for this one.
	Spare bool
}

// A Verdict is what a check found of one share.
type Verdict int

// The verdicts. Where two sites give different ones, the greater holds.
const (
	unchecked Verdict = iota
	// Right shares make the right product with a share of another seat.
	Right
	// Unsure says that no two shares did.
	Unsure
	// Silent says that the holder did not answer.
	Silent
	// Wrong shares do not, although two others do.
	Wrong
)

// Judge gives the verdicts on one probe. passes says whether two subjects' replies together make the right product.
func (c *Check) Judge(answered func(subject int) bool, passes func(a, b int) bool) []Verdict {
	verdicts := make([]Verdict, len(c.Subjects))
	for a := range c.Subjects {
		for b := 0; b < len(c.Subjects) && verdicts[a] != Right && answered(a); b++ {
			if c.Subjects[a].Seat != c.Subjects[b].Seat && answered(b) && passes(a, b) {
				verdicts[a], verdicts[b] = Right, Right
			}
		}
	}
	for i, verdict := range verdicts {
		switch {
		case verdict == Right:
		case !answered(i):
			verdicts[i] = Silent
		case slices.Contains(verdicts, Right):
			verdicts[i] = Wrong
		default:
			verdicts[i] = Unsure
		}
	}
	return verdicts
}

// chooseCheck takes the epoch with the due share that has been probed least, and of those the latest.
func (k *Keeper) chooseCheck(now time.Time) (chosen *Check) {
	_, epochs := k.records()
	fewest := math.MaxInt
	for _, epoch := range epochs {
		if k.whole && epoch.Compare(k.epoch) < 0 {
			break
		}
		for _, m := range k.members {
			if m.isDue(epoch, now) && m.copies[epoch].probes < fewest {
				if check := k.checkOf(epoch, now); check != nil {
					chosen, fewest = check, m.copies[epoch].probes
				}
			}
		}
	}
	return chosen
}

func (m *member) isInDoubt(epoch Epoch) bool {
	c := m.copies[epoch]
	return c != nil && (c.verdict != Right || c.recheck)
}

// isDue backs off for all but a new epoch. Probes are paid for, so a holder must not be able to ask for them at will.
func (m *member) isDue(epoch Epoch, now time.Time) bool {
	return m.isInDoubt(epoch) && (epoch.Compare(m.probed) > 0 || !now.Before(m.checking.after))
}

// checkOf adds a verified share of each seat as a witness. It returns nil unless two seats can take part.
func (k *Keeper) checkOf(epoch Epoch, now time.Time) *Check {
	var witnesses [Seats + 1]peer.ID
	for seat := 1; seat <= Seats; seat++ {
		witnesses[seat] = k.pick(func(m *member) bool { return m.seat == seat && m.copies[epoch] != nil && !m.isInDoubt(epoch) })
	}
	takesPart := func(m *member) bool {
		return m.isDue(epoch, now) || m.isInDoubt(epoch) && !m.silent || m.id == witnesses[m.seat]
	}
	if k.seats(takesPart) < 2 {
		return nil
	}
	check := &Check{Epoch: epoch}
	for _, m := range k.where(takesPart) {
		check.Subjects, check.holdings = append(check.Subjects, Subject{m.id, m.seat, k.isSpare(m)}), append(check.holdings, m.copies[epoch])
	}
	return check
}

// isSpare does not count a holder that was silent, so a seat whose holders are all slow gets its time at the next check.
func (k *Keeper) isSpare(m *member) bool {
	return slices.ContainsFunc(k.members, func(other *member) bool {
		return other != m && other.seat == m.seat && !other.silent && slices.ContainsFunc(other.held.Shares, func(share Share) bool {
			c := other.copies[share.Record.Epoch()]
			return c.verdict == Right || c.verdict == unchecked && share.Record.Epoch().Compare(k.epoch) >= 0
		})
	})
}

// Checked takes the verdicts of the check in progress, in the order of its subjects. A wrong share is replaced, and its holder is not blamed.
func (k *Keeper) Checked(verdicts []Verdict, now time.Time) {
	check := k.check
	k.check = nil
	for i, verdict := range verdicts {
		m, c := k.member(check.Subjects[i].ID), check.holdings[i]
		if m == nil || m.copies[check.Epoch] != c { // The share has been replaced meanwhile.
			continue
		}
		if c.onTrial && verdict == Wrong {
			m.trouble = "the share that it fetched was wrong"
		} else if c.onTrial && verdict == Right && c.verdict != Right {
			m.obeying = retry{}
		}
		if check.Epoch.Compare(m.probed) > 0 {
			m.probed, m.checking = check.Epoch, retry{}
		}
		if m.isInDoubt(check.Epoch) {
			m.checking.fail(now, k.config.Pace)
		}
		if verdict == Right || verdict == Wrong || c.verdict != Right && c.verdict != Wrong {
			c.verdict = verdict
		}
		m.silent, c.recheck = verdict == Silent, false
		c.probes++
	}
}

// Recheck has the shares in use probed again, as after a wrong product. One that has decayed is then found, even with one holder a seat.
func (k *Keeper) Recheck() {
	for _, m := range k.where(verified(k.epoch)) {
		m.copies[k.epoch].recheck = true
	}
}
