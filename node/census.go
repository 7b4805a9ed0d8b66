package node

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/ledger/census"
)

// Register returns an entry's list of members, and nil in any other peer.
func (n *Node) Register() *census.Register { return n.register }

func (n *Node) openRegister() error {
	bindings, err := join.Bindings(n.dir)
	if err != nil {
		return err
	}
	n.register, err = census.Open(census.Config{
		Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Ledger: n.ledger, Log: n.config.Log,
		Bindings: bindings, Holders: n.holderStandings, Sound: n.sound,
	})
	return err
}

func (n *Node) holderStandings() map[peer.ID]census.Standing {
	parts := n.parts()
	why, _ := n.ownReason(parts)
	standings := map[peer.ID]census.Standing{n.self.ID: {Online: true, Fit: why == "", Unused: why}}
	if parts.entry == nil {
		return standings
	}
	holders, _ := parts.entry.Ring()
	for _, h := range holders {
		if !h.Silent {
			standings[h.ID] = census.Standing{Online: true, Fit: h.Fit, Unused: h.Unused, Speed: h.Speed}
		}
	}
	return standings
}

// enrol is for a client that has just redeemed an invite, and may go to another entry before it greets this one.
func (n *Node) enrol(grants ...custody.Member) error {
	for _, m := range grants {
		n.register.Meet(m)
	}
	return n.ledger.Enrol(grants...)
}

// keepCensus keeps an entry's register, and in any other peer the names of those in its ledger.
func (n *Node) keepCensus() {
	if n.register != nil {
		n.register.Run(n.ctx)
		return
	}
	retry := backoff.Backoff{Min: 2 * time.Second, Max: time.Minute}
	for named := 0; backoff.Sleep(n.ctx, retry.Next(), nil); {
		entries, contributions := n.members.Connected(custody.Member.IsEntry), n.ledger.Contributions()
		if len(contributions) == named || len(entries) == 0 {
			retry.Reset()
		} else if !census.LearnNames(n.ctx, n.host, n.dir, entries[0], contributions) {
			named = len(contributions)
		}
	}
}
