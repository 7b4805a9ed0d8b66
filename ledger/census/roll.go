// Package census says who a model's members are. Each entry keeps a Register of those that it has met, which only the publisher
// and the other entries may read, since it names clients and what they spend. Any member may ask for holders' names, which the DHT shows anyway.
package census

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/record"
)

// Limits on a roll. Past the first, those seen longest ago make room.
const (
	maxMembers       = 100_000
	maxInvites       = 100_000
	maxInvitesForKey = 256
)

// A Member is one key.
type Member struct {
	Peer     peer.ID `json:"peer"`
	Operator string  `json:"operator,omitempty"`
	Stage    int     `json:"stage"` // custody.NoStage for a client
	Tune     bool    `json:"tune,omitempty"`
	// Invites are all that it has joined with.
	Invites  []peer.ID `json:"invites"`
	LastSeen time.Time `json:"last_seen,omitzero"`
	Standing `json:"standing,omitzero"`
}

// A Standing is how a member fares at one moment, as one entry knows it.
type Standing struct {
	Online bool `json:"online,omitempty"`
	// Unused says why a holder that is online gets no work, and Fit that it would, but for links or other stages.
	Unused string  `json:"unused,omitempty"`
	Fit    bool    `json:"fit,omitempty"`
	Speed  float64 `json:"speed,omitempty"`
	// Tokens are those that a holder has served, for Earned credits.
	Tokens  uint64         `json:"tokens,omitempty"`
	Earned  uint64         `json:"earned,omitempty"`
	Trained record.Trained `json:"trained,omitzero"`
	ledger.Purse
}

// An Invite is one that the publisher has written, without its secret.
type Invite struct {
	ID       peer.ID      `json:"id"`
	Role     custody.Role `json:"role"`
	Stage    int          `json:"stage,omitempty"`
	Operator string       `json:"operator,omitempty"`
	Expires  time.Time    `json:"expires,omitzero"`
	Tune     bool         `json:"tune,omitempty"`
	// Credit is nil for a holder, and in an older release's books.
	Credit       *uint64 `json:"credit,omitempty"`
	Cap          uint64  `json:"cap,omitempty"`
	ledger.Purse `json:"purse,omitzero"`
}

// A Page is some members and invites.
type Page struct {
	Members []Member `json:"members,omitempty"`
	Invites []Invite `json:"invites,omitempty"`
}

// A Roll is all that someone knows of the members and invites. Pages merge into it in any order.
type Roll struct {
	manifest *manifest.Manifest
	members  map[peer.ID]Member
	invites  map[peer.ID]Invite
}

// NewRoll returns an empty roll.
func NewRoll(m *manifest.Manifest) *Roll {
	return &Roll{manifest: m, members: map[peer.ID]Member{}, invites: map[peer.ID]Invite{}}
}

// saved is the file of an entry or of the publisher.
type saved struct {
	Page
	Traffic []Minute `json:"traffic,omitempty"`
}

// readSaved starts afresh after damage, since members show their grants again and the publisher its invites.
func readSaved(dir folder.Dir) (file saved, err error) {
	if err = dir.ReadIfPresent(folder.Members, &file); errors.Is(err, folder.ErrDamaged) {
		return saved{}, nil
	}
	return file, err
}

// ReadRoll returns the roll that Save left in the publisher's folder, in which nobody is online.
func ReadRoll(dir folder.Dir, m *manifest.Manifest) (*Roll, error) {
	file, err := readSaved(dir)
	for i := range file.Members {
		s := &file.Members[i].Standing
		s.Online, s.Fit, s.Unused = false, false, ""
	}
	roll := NewRoll(m)
	roll.Merge(file.Page)
	return roll, err
}

// Save writes the roll.
func (r *Roll) Save(dir folder.Dir) error { return dir.Write(folder.Members, saved{Page: r.Page()}) }

// Page returns everything, in the order of IDs.
func (r *Roll) Page() (p Page) {
	for _, m := range r.members {
		p.Members = append(p.Members, m)
	}
	for _, i := range r.invites {
		p.Invites = append(p.Invites, i)
	}
	slices.SortFunc(p.Members, func(a, b Member) int { return cmp.Compare(a.Peer, b.Peer) })
	slices.SortFunc(p.Invites, func(a, b Invite) int { return cmp.Compare(a.ID, b.ID) })
	return p
}

// Bare returns a copy without what changes from moment to moment, for which each entry has its own ledger and connections.
func (p Page) Bare() Page {
	p.Members, p.Invites = slices.Clone(p.Members), slices.Clone(p.Invites)
	for i := range p.Members {
		p.Members[i].Standing = Standing{}
	}
	for i := range p.Invites {
		p.Invites[i].Purse = ledger.Purse{}
	}
	return p
}

// Merge adds what is sound in a page, and reports whether it had a member, a name or an invite that is new.
func (r *Roll) Merge(p Page) (news bool) {
	for _, m := range p.Members {
		if m.Peer.Validate() != nil || m.Stage != custody.NoStage && !r.manifest.HasStage(m.Stage) {
			continue
		}
		m.Operator, m.Unused = printable.Line(m.Operator), printable.Line(m.Unused)
		before, known := r.members[m.Peer]
		after := before.merged(m)
		r.members[m.Peer] = after
		news = news || !known || after.Operator != before.Operator || after.Tune != before.Tune || len(after.Invites) != len(before.Invites)
	}
	for _, i := range p.Invites {
		before, known := r.invites[i.ID]
		if i.ID.Validate() != nil || i.Role != custody.Client && !r.manifest.HasStage(i.Stage) || !known && len(r.invites) >= maxInvites {
			continue
		}
		i.Operator, i.Purse = printable.Line(i.Operator), later(before.Purse, i.Purse)
		r.invites[i.ID], news = i, news || !known
	}
	r.makeRoom()
	return news
}

// merged keeps a name that a later invite lacks.
func (m Member) merged(o Member) Member {
	invites, standing := m.Invites, m.Standing.merged(o.Standing)
	for _, id := range o.Invites {
		if len(invites) < maxInvitesForKey && !slices.Contains(invites, id) {
			invites = append(slices.Clip(invites), id)
		}
	}
	if m.Peer == "" || !o.LastSeen.Before(m.LastSeen) {
		m, o = o, m
	}
	m.Operator, m.Invites, m.Standing = cmp.Or(m.Operator, o.Operator), invites, standing
	return m
}

// merged goes by the entry with which the member fares best.
func (s Standing) merged(o Standing) Standing {
	tokens, earned, purse := max(s.Tokens, o.Tokens), max(s.Earned, o.Earned), later(s.Purse, o.Purse)
	trained := record.Trained{Tokens: max(s.Trained.Tokens, o.Trained.Tokens), LayerTokens: max(s.Trained.LayerTokens, o.Trained.LayerTokens)}
	if o.Online && (!s.Online || o.Unused == "" || o.Fit && !s.Fit) {
		s = o
	}
	s.Tokens, s.Earned, s.Trained, s.Purse = tokens, earned, trained, purse
	return s
}

func later(held, heard ledger.Purse) ledger.Purse {
	if heard.Spent > held.Spent || heard.Spent == held.Spent && heard.Left != nil {
		return heard
	}
	return held
}

func (r *Roll) makeRoom() {
	if len(r.members) <= maxMembers {
		return
	}
	all := r.Page().Members
	slices.SortFunc(all, func(a, b Member) int { return b.LastSeen.Compare(a.LastSeen) })
	for _, m := range all[maxMembers*9/10:] {
		delete(r.members, m.Peer)
	}
}

// operatorOf names a member that an older release admitted, and that has not been seen since, by its invite.
func (r *Roll) operatorOf(m Member) string {
	name := m.Operator
	for _, id := range m.Invites {
		name = cmp.Or(name, r.invites[id].Operator)
	}
	return name
}
