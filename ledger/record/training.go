package record

import (
	"cmp"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/libp2p/go-libp2p/core/peer"
)

// Trained is a quantity of pretraining: tokens, and each of them times the layers that it went through.
type Trained struct {
	Tokens      uint64 `json:"tokens"`
	LayerTokens uint64 `json:"layer_tokens"`
}

// Plus returns the sum, which saturates.
func (t Trained) Plus(o Trained) Trained {
	sum := Count{t.LayerTokens, t.Tokens}.Plus(Count{o.LayerTokens, o.Tokens})
	return Trained{sum.Tokens, sum.Amount}
}

// Training is an entry's signed total of one holder's pretraining that the entry's rounds have accepted.
type Training struct {
	Holder peer.ID `json:"holder"`
	Trained
	Signature hexutil.Bytes `json:"signature"`
}

func (t *Training) hash(model string, entry peer.ID) common.Hash {
	return hashStruct("Training(bytes32 pair,uint64 tokens,uint64 layerTokens)",
		Pair(model, entry, t.Holder), numberWord(t.Tokens), numberWord(t.LayerTokens))
}

// TrainingKey returns the place of an entry's total for a holder.
func TrainingKey(entry, holder peer.ID) Key { return makeKey('t', entry, holder) }

// Training returns the total with this peer's signature.
func (s *Signer) Training(t Training) (_ *Training, err error) {
	t.Signature, err = s.Network.sign(t.hash(s.Network.Model, s.Statement.Peer), s.key)
	return &t, err
}

// A Share is one operator's part in the model's training.
type Share struct {
	// Operator is empty for a holder whose operator is not known, which has a share of its own.
	Operator string    `json:"operator,omitempty"`
	Peers    []peer.ID `json:"peers"`
	Trained
	// Share is from 0 to 1, by LayerTokens.
	Share float64 `json:"share"`
}

// Shares sums the contributions to training by operator, largest first.
func Shares(contributions []Contribution) (shares []Share) {
	var total float64
	for _, c := range contributions {
		if c.Trained.LayerTokens == 0 {
			continue
		}
		at := slices.IndexFunc(shares, func(s Share) bool { return s.Operator == c.Operator && (c.Operator != "" || s.Peers[0] == c.Peer) })
		if at < 0 {
			at, shares = len(shares), append(shares, Share{Operator: c.Operator})
		}
		if s := &shares[at]; !slices.Contains(s.Peers, c.Peer) {
			s.Peers = append(s.Peers, c.Peer)
		}
		shares[at].Trained, total = shares[at].Plus(c.Trained), total+float64(c.Trained.LayerTokens)
	}
	for i := range shares {
		shares[i].Share = float64(shares[i].LayerTokens) / total
	}
	slices.SortStableFunc(shares, func(a, b Share) int {
		return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Operator, b.Operator))
	})
	return shares
}
