package entry

import (
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/transform"
)

// The evidence is approximate and a faulty machine can be mended, so isolation ends. Only the publisher revokes.
const (
	isolationTerm        = 24 * time.Hour
	isolatedReason       = "audits have isolated it: it returned wrong activations"
	wrongGradientsReason = "audits have isolated it: it returned wrong gradients"
	isolatedSeatReason   = "the entry's check has isolated it: it returned a wrong product"
)

// isolated holds when each isolation ends. Holders are keyed by peer ID, as text.
type isolated struct {
	Holders map[string]time.Time           `json:"holders"`
	Links   map[transform.LinkID]time.Time `json:"links"`
}

// isolation is the holders and links that an entry's audits have taken out of its routes. It outlasts a restart.
type isolation struct {
	dir     folder.Dir
	ledger  *ledger.Service
	log     *slog.Logger
	changed func()

	saving sync.Mutex // keeps an older list from being written last; taken before mu
	mu     sync.Mutex
	until  isolated
	// verdicts counts the isolations that have begun since the entry started.
	verdicts int
}

// openIsolation takes a deleted list as the operator's word that every isolation is over. A damaged one gets its holders back
// from the flags in the ledger, and audits find its links again.
func openIsolation(c Config, changed func()) (*isolation, error) {
	var saved isolated
	err := c.Dir.ReadIfPresent(folder.Isolated, &saved)
	damaged := errors.Is(err, folder.ErrDamaged)
	if err != nil && !damaged {
		return nil, err
	}
	i := &isolation{dir: c.Dir, ledger: c.Ledger, log: c.Log, changed: changed, until: isolated{map[string]time.Time{}, map[transform.LinkID]time.Time{}}}
	maps.Copy(i.until.Holders, saved.Holders)
	maps.Copy(i.until.Links, saved.Links)
	for _, row := range c.Ledger.Report().Contributions {
		for _, flag := range row.Flags {
			switch {
			case flag.Entry != c.Self.ID || i.hasHolder(row.Peer):
			case damaged:
				i.until.Holders[row.Peer.String()] = time.Unix(int64(flag.Time), 0).Add(isolationTerm).UTC()
			default:
				c.Log.Warn("a holder is no longer isolated, since it is not in "+string(folder.Isolated), "peer", row.Peer)
				i.flag(row.Peer, "")
			}
		}
	}
	if !damaged {
		return i, nil
	}
	c.Log.Warn(string(folder.Isolated)+" was damaged; its holders stay isolated, and its links are used until audits find them again", "holders", len(i.until.Holders))
	return i, c.Dir.Write(folder.Isolated, i.until)
}

func (i *isolation) hasHolder(id peer.ID) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return len(i.until.Holders) > 0 && !i.until.Holders[id.String()].IsZero()
}

func (i *isolation) hasLink(id transform.LinkID) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return !i.until.Links[id].IsZero()
}

func (i *isolation) counts() (holders, links int) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return len(i.until.Holders), len(i.until.Links)
}

func (i *isolation) verdictsSoFar() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.verdicts
}

func (i *isolation) act(finding audit.Finding) {
	switch {
	case finding.Holder != "":
		i.isolate(finding.Holder, isolatedReason)
	case finding.Link != transform.LinkID{}:
		i.log.Warn("audits have isolated a link, and cannot tell which end is at fault", "link", finding.Link)
		i.update(func() { i.until.Links[finding.Link] = time.Now().Add(isolationTerm).UTC() })
	default:
		i.log.Warn("two routes disagreed, and further routes could not say why; nobody is blamed")
	}
}

func (i *isolation) isolate(holder peer.ID, reason string) {
	i.log.Warn("a holder is isolated; the publisher can revoke it", "peer", holder, "cause", reason)
	i.update(func() { i.until.Holders[holder.String()] = time.Now().Add(isolationTerm).UTC() })
	i.flag(holder, reason)
}

func (i *isolation) expire() {
	if holders, links := i.counts(); holders+links == 0 {
		return
	}
	var freed []string
	i.update(func() {
		maps.DeleteFunc(i.until.Links, func(_ transform.LinkID, until time.Time) bool { return time.Now().After(until) })
		maps.DeleteFunc(i.until.Holders, func(id string, until time.Time) bool {
			if time.Now().After(until) {
				freed = append(freed, id)
			}
			return time.Now().After(until)
		})
	})
	for _, text := range freed {
		if id, err := peer.Decode(text); err == nil {
			i.flag(id, "")
		}
	}
}

// update saves the list if change adds or removes anything.
func (i *isolation) update(change func()) {
	i.saving.Lock()
	defer i.saving.Unlock()
	i.mu.Lock()
	before := len(i.until.Holders) + len(i.until.Links)
	change()
	added := len(i.until.Holders) + len(i.until.Links) - before
	i.verdicts += max(added, 0)
	saved := isolated{maps.Clone(i.until.Holders), maps.Clone(i.until.Links)}
	i.mu.Unlock()
	if added == 0 {
		return
	}
	i.changed()
	if err := i.dir.Write(folder.Isolated, saved); err != nil {
		i.log.Warn("an isolation will not outlast a restart", "error", err)
	}
}

func (i *isolation) flag(id peer.ID, reason string) {
	if err := i.ledger.Flag(id, reason); err != nil {
		i.log.Warn("cannot record an audit in the ledger", "peer", p2p.Short(id), "error", err)
	}
}
