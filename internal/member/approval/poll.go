package approval

import (
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
)

// A Poll is the votes that count at a chain's head, one for each key.
type Poll struct {
	chain   Chain
	votes   map[peer.ID]Vote
	ballots map[peer.ID]Ballot
}

// Count leaves out the votes that are forged, too large, or for another model, stage or head.
func (c Chain) Count(votes []Vote) Poll {
	p := Poll{chain: c, votes: map[peer.ID]Vote{}, ballots: map[peer.ID]Ballot{}}
	for _, vote := range votes {
		if len(vote.Payload) > MaxBallotBytes {
			continue
		}
		b, err := vote.Open(vote.Signer)
		if err == nil && b.Model.Equals(c.model) && b.Stage == c.stage && (b.Head == c.Head() || b.Resigns) {
			if b.Resigns {
				b = Ballot{Resigns: true}
			}
			p.votes[vote.Signer], p.ballots[vote.Signer] = vote, b
		}
	}
	return p
}

// voters lists the holders on the roll whose ballots pass a test.
func (p Poll) voters(test func(Ballot) bool) (ids []peer.ID) {
	for _, h := range p.chain.roll {
		if b, voted := p.ballots[h.ID]; voted && test(b) {
			ids = append(ids, h.ID)
		}
	}
	return ids
}

// Admitters lists the holders that have voted to admit a key.
func (p Poll) Admitters(id peer.ID) []peer.ID {
	return p.voters(func(b Ballot) bool { return slices.Contains(b.Admit, id) })
}

// Droppers lists the holders that have voted to drop all of some keys.
func (p Poll) Droppers(ids ...peer.ID) []peer.ID {
	return p.voters(func(b Ballot) bool {
		return !slices.ContainsFunc(ids, func(id peer.ID) bool { return !slices.Contains(b.Drop, id) })
	})
}

func (p Poll) applies(id peer.ID) bool {
	return slices.Contains(p.ballots[id].Admit, id) && !p.chain.Has(id) && !p.chain.Dropped(id)
}

// Applicants lists the keys that ask to be admitted, in order.
func (p Poll) Applicants() (applicants []Holder) {
	for _, id := range slices.Sorted(maps.Keys(p.ballots)) {
		if p.applies(id) {
			applicants = append(applicants, Holder{id, printable.Line(p.ballots[id].Operator)})
		}
	}
	return applicants
}

func (p Poll) admits(id peer.ID) bool {
	c := p.chain
	return p.applies(id) && (len(c.steps) == 0 || len(c.roll) < MaxRoll && len(p.Admitters(id)) >= c.Majority())
}

func (p Poll) drops(ids []peer.ID) bool { return p.dropsInOrder(ids) || p.dropsBySurvivors(ids) }

func (p Poll) areHolders(ids []peer.ID) bool {
	return len(ids) > 0 && slices.Equal(ids, slices.Compact(slices.Sorted(slices.Values(ids)))) &&
		!slices.ContainsFunc(ids, func(id peer.ID) bool { return !p.chain.Has(id) })
}

// dropsInOrder takes a holder's own word, or that of most of the roll.
func (p Poll) dropsInOrder(ids []peer.ID) bool {
	return p.areHolders(ids) && (len(ids) == 1 && p.ballots[ids[0]].Resigns || len(p.Droppers(ids...)) >= p.chain.Majority())
}

// dropsBySurvivors lets a stage that has lost its majority go on, on the word of every holder that would remain.
func (p Poll) dropsBySurvivors(ids []peer.ID) bool {
	survivors := slices.DeleteFunc(p.Droppers(ids...), func(id peer.ID) bool { return slices.Contains(ids, id) })
	return p.areHolders(ids) && len(survivors) > 0 && len(survivors) == len(p.chain.roll)-len(ids)
}

// Ousts reports whether a step has a minority drop a holder that is not gone. Chains take such a step, since they cannot tell,
// so an entry must not make one or pass it on.
func (c Chain) Ousts(step Step, isGone func(peer.ID) bool) bool {
	return slices.ContainsFunc(step.Drop, func(id peer.ID) bool { return !isGone(id) }) && !c.Count(step.Votes).dropsInOrder(step.Drop)
}

// Next returns a step that the votes carry. Drops come first, since they may be what an admission waits for.
func (p Poll) Next(isGone func(peer.ID) bool) (Step, bool) {
	for _, h := range p.chain.roll {
		if p.ballots[h.ID].Resigns {
			return Step{Drop: []peer.ID{h.ID}, Votes: p.votesOf(h.ID)}, true
		}
		for _, ids := range [][]peer.ID{{h.ID}, slices.Sorted(slices.Values(p.ballots[h.ID].Drop))} {
			if step := (Step{Drop: ids, Votes: p.votesOf(p.Droppers(ids...)...)}); p.drops(ids) && !p.chain.Ousts(step, isGone) {
				return step, true
			}
		}
	}
	for _, applicant := range p.Applicants() {
		if p.admits(applicant.ID) {
			return Step{Admit: applicant.ID, Votes: p.votesOf(append(p.Admitters(applicant.ID), applicant.ID)...)}, true
		}
	}
	return Step{}, false
}

func (p Poll) votesOf(ids ...peer.ID) (votes []Vote) {
	for _, id := range ids {
		votes = append(votes, p.votes[id])
	}
	return votes
}
