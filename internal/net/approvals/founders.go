package approvals

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// A Founder is the key that drew a stage's weights. Its operator's name is only the publisher's word.
type Founder struct {
	Stage    int     `json:"stage"`
	Peer     peer.ID `json:"peer"`
	Operator string  `json:"operator"`
}

// foundersCall gives any member the first step of each stage's chain.
var foundersCall = wire.Call[struct{}, map[int][]approval.Step]{
	Protocol: wire.ID("approvals/founders"), MaxRequest: 256, MaxReply: maxNewsBytes, Timeout: 10 * time.Second, Rate: wire.Rate{PerSecond: 5, Burst: 50},
}

func (s *Service) answerFounders(_ context.Context, from peer.ID, _ struct{}) (map[int][]approval.Step, error) {
	if _, err := s.Members.Standing(from); err != nil && from != s.Self.Manifest.Publisher {
		return nil, err
	}
	first := map[int][]approval.Step{}
	for stage := range s.Self.Manifest.Stages {
		if steps := s.Chain(stage).Steps(); len(steps) > 0 {
			first[stage] = steps[:1]
		}
	}
	return first, nil
}

// Founders lists those that a folder knows of, the entry first. It is nil for a model that was published with weights.
func Founders(dir folder.Dir, m *manifest.Manifest) []Founder {
	chains, _ := Read(dir, m) // A damaged file is mended when the folder is next used.
	return foundersOf(m, chains)
}

// Founders is the function for a running peer.
func (s *Service) Founders() []Founder {
	s.mu.Lock()
	defer s.mu.Unlock()
	return foundersOf(s.Self.Manifest, s.chains)
}

func foundersOf(m *manifest.Manifest, chains []approval.Chain) (founders []Founder) {
	if m.Untrained {
		founders = append(founders, Founder{Peer: m.Entry, Operator: "publisher"})
	}
	for stage, chain := range chains {
		if f := chain.Founder(); f.ID != "" {
			founders = append(founders, Founder{stage, f.ID, f.Operator})
		}
	}
	return founders
}

// LearnFounders has a client's folder, or the publisher's, keep the founders that an entry tells of. It never replaces one.
func LearnFounders(ctx context.Context, h host.Host, dir folder.Dir, m *manifest.Manifest, entry peer.ID) error {
	if !m.Untrained || len(Founders(dir, m)) == len(m.Stages) {
		return nil
	}
	told, err := foundersCall.Do(ctx, h, entry, struct{}{})
	if err != nil {
		return err
	}
	chains, err := mend(dir, m)
	if err != nil {
		return err
	}
	for stage := 1; stage < len(chains); stage++ {
		if len(told[stage]) > 0 && len(chains[stage].Steps()) == 0 {
			chains[stage], _ = chains[stage].Extend(told[stage][0]) // A false one leaves it empty.
		}
	}
	return save(dir, chains)
}

// mend is Read, but sets a damaged file aside, since the entries can tell the chains again.
func mend(dir folder.Dir, m *manifest.Manifest) ([]approval.Chain, error) {
	chains, err := Read(dir, m)
	if errors.Is(err, folder.ErrDamaged) {
		if err = dir.SetAside(folder.Approvals); err == nil {
			return Read(dir, m)
		}
	}
	return chains, err
}

func save(dir folder.Dir, chains []approval.Chain) error {
	saved := map[int][]approval.Step{}
	for stage, chain := range chains {
		saved[stage] = chain.Steps()
	}
	return dir.Write(folder.Approvals, saved)
}
