package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/approvals"
)

// An Approval is an operator's decision on who holds their stage of a model that was born untrained.
type Approval struct {
	// Admit are keys that may have the stage's weights, and Lost are approved holders that will not come back. Each is a whole peer ID.
	Admit, Lost []string
	// Force drops holders even if those that remain are no majority.
	Force bool
}

// Approve has the holder in a folder, running or not, vote for a decision until the stage has taken it. It returns the stage's chain as the folder knows it.
func Approve(dir string, a Approval) (approval.Chain, error) {
	d := folder.Dir(dir)
	self, chain, err := readVoter(d)
	if err != nil {
		return chain, err
	}
	admit, admitErr := parseKeys(a.Admit)
	lost, lostErr := parseKeys(a.Lost)
	if err := errors.Join(admitErr, lostErr); err != nil {
		return chain, err
	}
	var wishes approval.Wishes
	if err := d.ReadIfPresent(folder.Wishes, &wishes); err != nil && !errors.Is(err, folder.ErrDamaged) {
		return chain, err
	}
	for _, id := range lost {
		switch {
		case id == self.ID:
			return chain, errors.New("that is this holder's own key; to give up its place, run `peernode leave`")
		case slices.Contains(admit, id):
			return chain, fmt.Errorf("%s is both approved and given as --lost; give it once", id)
		case !chain.Has(id) && !chain.Dropped(id) && !slices.Contains(wishes.Admit, id):
			return chain, fmt.Errorf("%s is not on stage %d's roll as this folder knows it; `peernode status` lists those who are", id, self.Stage)
		}
	}
	if at := slices.IndexFunc(admit, chain.Dropped); at >= 0 {
		return chain, fmt.Errorf("%s has been dropped from stage %d for good; its operator must join with a new invite and a new --dir", admit[at], self.Stage)
	}
	wishes = chain.Open(approval.Wishes{Admit: amend(wishes.Admit, admit, lost), Drop: amend(wishes.Drop, lost, admit)})
	if left := len(chain.Roll()) - len(wishes.Drop); len(lost) > 0 && left < chain.Majority() && !a.Force {
		return chain, fmt.Errorf("that would leave %d of stage %d's %d holders, who could then admit anyone. The publisher can make a holder seem lost, "+
			"by revoking it or cutting it off, so ask its operator yourself; then add --force", left, self.Stage, len(chain.Roll()))
	}
	if len(wishes.Admit) > approval.MaxRoll {
		return chain, fmt.Errorf("a holder votes for at most %d keys at once; withdraw some with --lost", approval.MaxRoll)
	}
	return chain, d.Write(folder.Wishes, wishes)
}

// readVoter says why a folder has no vote.
func readVoter(d folder.Dir) (self folder.Membership, chain approval.Chain, err error) {
	if self, err = d.Membership(); err != nil {
		return self, chain, err
	}
	switch {
	case !self.Manifest.Untrained:
		return self, chain, errors.New("this model was published with weights, so its publisher's invite is all that a holder needs")
	case self.IsClient() || self.IsEntry():
		return self, chain, fmt.Errorf("%s has no vote, since only a stage's own holders approve its keys; run this with the --dir of one of them", d)
	case !self.Manifest.NeedsApproval(self.Stage):
		return self, chain, fmt.Errorf("stage %d is open, so its holders need no approval", self.Stage)
	}
	chains, err := approvals.Read(d, self.Manifest)
	if err != nil {
		return self, chain, err
	}
	if chain = chains[self.Stage]; !chain.Has(self.ID) || d.IsRetired() {
		return self, chain, fmt.Errorf("%s is not an approved holder of stage %d, so it has no vote; `peernode status` there says who has", d, self.Stage)
	}
	return self, chain, nil
}

// parseKeys takes no short ID, since anyone can find a key that ends as another does.
func parseKeys(typed []string) (ids []peer.ID, _ error) {
	for _, text := range typed {
		id, err := peer.Decode(strings.TrimSpace(text))
		if err == nil {
			_, err = id.ExtractPublicKey()
		}
		if err != nil {
			return nil, fmt.Errorf("%.80q is not a whole peer ID, which starts with 12D3KooW; ask its operator for the one that their `peernode status` shows", text)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func amend(ids, add, remove []peer.ID) []peer.ID {
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(ids, add))))
	return slices.DeleteFunc(all, func(id peer.ID) bool { return slices.Contains(remove, id) })
}
