package approvals

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	// An entry that has no news keeps its answer back for this long, so that it can give any at once.
	newsPatience = 10 * time.Second
	// A message carries at most so many steps and so many votes. The rest follow in the next.
	maxSteps = 16
	maxVotes = 4 * approval.MaxRoll
	// A vote is in base64, beside its key and signature.
	maxVoteBytes = 3 * approval.MaxBallotBytes / 2
	// A message's steps together take no more room than the largest one can.
	maxStepBytes = (approval.MaxRoll + 2) * maxVoteBytes
	// A request has room for the marks of any ring, and one vote.
	maxRequestBytes = maxStepBytes + 256<<10
	maxNewsBytes    = maxRequestBytes + maxVotes*maxVoteBytes
)

// A mark is how far one end has come in one stage's chain, with the steps that the other end lacks from From on.
type mark struct {
	Length int             `json:"length"`
	Head   approval.Head   `json:"head,omitempty"`
	From   int             `json:"from,omitempty"`
	Steps  []approval.Step `json:"steps,omitempty"`
}

// news is both a holder's request and an entry's reply.
type news struct {
	Marks []mark `json:"marks"` // by stage
	// Votes has the caller's own, or in a reply those of its stage.
	Votes []approval.Vote `json:"votes,omitempty"`
	// Absent, in a reply, are those on that stage's roll who are not connected to the entry.
	Absent []peer.ID `json:"absent,omitempty"`
	// Version is the entry's, which the caller repeats to wait for the next.
	Version int64 `json:"version,omitempty"`
}

var call = wire.Call[news, news]{
	Protocol: wire.ID("approvals"), MaxRequest: maxRequestBytes, MaxReply: maxNewsBytes,
	Timeout: newsPatience + time.Minute, Rate: wire.Rate{PerSecond: 50, Burst: 500}, MaxAtOnce: 4096,
}

// marksFor describes chains to a peer whose own marks are known, or nil.
func marksFor(chains []approval.Chain, theirs []mark) []mark {
	marks, room, bytes := make([]mark, len(chains)), maxSteps, 0
	for stage, chain := range chains {
		m := &marks[stage]
		if *m = (mark{Length: len(chain.Steps()), Head: chain.Head()}); stage >= len(theirs) || !isPrefix(theirs[stage], chain) {
			continue
		}
		m.From = theirs[stage].Length
		for _, step := range chain.Steps()[m.From:min(m.From+room, m.Length)] {
			encoded, _ := json.Marshal(step) // It came as JSON.
			if bytes += len(encoded); bytes > maxStepBytes {
				break
			}
			m.Steps, room = append(m.Steps, step), room-1
		}
	}
	return marks
}

func isPrefix(m mark, chain approval.Chain) bool {
	return m.Length >= 0 && m.Length <= len(chain.Steps()) && chain.HeadAt(m.Length) == m.Head
}

// follow takes a mark's steps for as long as they extend the chain and are allowed.
func follow(chain approval.Chain, m mark, allows func(approval.Chain, approval.Step) bool) approval.Chain {
	for i, step := range m.Steps {
		if m.From+i != len(chain.Steps()) {
			continue
		}
		next, err := chain.Extend(step)
		if err != nil || !allows(chain, step) {
			break
		}
		chain = next
	}
	return chain
}

func (n news) isShort() bool {
	return len(n.Votes) <= 1 && !slices.ContainsFunc(n.Votes, func(v approval.Vote) bool { return len(v.Payload)+len(v.Signature) > maxVoteBytes }) &&
		!slices.ContainsFunc(n.Marks, func(m mark) bool { return len(m.Head) > 2*sha256.Size })
}

func (n news) check(stages int) error {
	steps := 0
	for _, m := range n.Marks {
		steps += len(m.Steps)
	}
	if len(n.Marks) != stages || steps > maxSteps || len(n.Votes) > maxVotes || len(n.Absent) > approval.MaxRoll {
		return wire.Refuse(wire.Invalid, "news of approvals has a mark for each stage, and at most %d steps and %d votes", maxSteps, maxVotes)
	}
	return nil
}
