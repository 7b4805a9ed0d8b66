package methods

import (
	"io"
	"math/rand/v2"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A custodyPolicy is a way of running custody.
type custodyPolicy struct {
	name string
	// open is said of every stage after the entry, and attested of the last.
	open, attested, shielded bool
	// knowsPeople means that the publisher sees through a false name, and so invites the attacker once at most.
	knowsPeople bool
}

func custodyPolicies() []custodyPolicy {
	return []custodyPolicy{
		{name: "invited, false names work, entry unshielded"},
		{name: "invited, false names work, entry shielded", shielded: true},
		{name: "invited, names checked, entry unshielded", knowsPeople: true},
		{name: "open, entry unshielded", open: true},
		{name: "open, entry shielded", open: true, shielded: true},
		{name: "last stage attested, false names work, entry unshielded", attested: true},
	}
}

// admissions is a publisher and an entry, and the invites that the attacker has had from them.
type admissions struct {
	custodyPolicy
	random           *rand.Rand
	bytes            io.Reader
	manifest         *manifest.Manifest
	publisher, entry crypto.PrivKey
	entryID          peer.ID
	now              time.Time

	admission *custody.Admission
	invited   bool
	tickets   []*custody.Ticket
	// openStages are those that the open invite has given. The attacker keeps them, since nothing limits open seats.
	openStages []int
	triedOpen  bool
}

func newAdmissions(k custodyPolicy, stages int, random *rand.Rand) (_ *admissions, err error) {
	g := &admissions{custodyPolicy: k, random: random, bytes: rand.NewChaCha8(dense.Seed(random)), manifest: &manifest.Manifest{}, now: time.Now()}
	if g.publisher, g.manifest.Publisher, err = g.newKey(); err != nil {
		return nil, err
	}
	if g.entry, g.entryID, err = g.newKey(); err != nil {
		return nil, err
	}
	g.manifest.CID, g.manifest.Shielded = cid.NewCidV1(cid.Raw, []byte(g.entryID)), k.shielded
	for stage := range stages {
		g.manifest.Stages = append(g.manifest.Stages, manifest.Stage{Custody: manifest.Invited})
		if k.open && stage > 0 {
			g.manifest.Stages[stage].Custody = manifest.Open
		}
	}
	if k.attested {
		g.manifest.Stages[stages-1].Custody = manifest.Attested
	}
	return g, nil
}

func (g *admissions) newKey() (crypto.PrivKey, peer.ID, error) {
	key, _, err := crypto.GenerateEd25519Key(g.bytes)
	if err != nil {
		return nil, "", err
	}
	id, err := peer.IDFromPrivateKey(key)
	return key, id, err
}

// reset starts a trial.
func (g *admissions) reset() {
	g.admission = custody.NewAdmission(g.manifest, g.entry, nil)
	g.invited, g.triedOpen, g.tickets, g.openStages = false, false, nil, nil
}

func (g *admissions) invite(role custody.Role, stage int) (*custody.Ticket, error) {
	invite := custody.Invite{Model: g.manifest.CID, Entry: g.entryID, Role: role, Stage: stage, Expires: g.now.Add(time.Hour)}
	return custody.NewTicket(g.publisher, invite, nil, g.bytes)
}

// apply asks the publisher for an invite to a stage.
func (g *admissions) apply(stage int) error {
	if stage == 0 && g.shielded || g.knowsPeople && g.invited || g.manifest.Stages[stage].Custody == manifest.Open {
		return nil
	}
	role := custody.Holder
	if g.manifest.IsAttested(stage) {
		role = custody.AttestedHolder
	}
	ticket, err := g.invite(role, stage)
	g.invited, g.tickets = true, append(g.tickets, ticket)
	return err
}

// collect redeems the invites of this step, and returns the stages that the attacker holds during it.
func (g *admissions) collect() (held []int, err error) {
	if g.open && !g.triedOpen {
		ticket, err := g.invite(custody.OpenHolder, 0)
		if err != nil {
			return nil, err
		}
		if g.openStages, err = g.exploit(ticket); err != nil {
			return nil, err
		}
		g.triedOpen = true
	}
	for _, ticket := range g.tickets {
		stages, err := g.exploit(ticket)
		if err != nil {
			return nil, err
		}
		held = append(held, stages...)
	}
	g.tickets = nil
	return append(held, g.openStages...), nil
}

// exploit claims every stage with one invite, each under a new key, and returns those that it can then read.
func (g *admissions) exploit(ticket *custody.Ticket) (granted []int, err error) {
	for stage := range g.manifest.Stages {
		key, id, err := g.newKey()
		if err != nil {
			return nil, err
		}
		ticket.Invite.Stage = stage // The attacker's own copy; what the publisher signed stays as it was.
		application, err := ticket.Apply(id, stage)
		if err != nil {
			return nil, err
		}
		if g.admits(ticket.Invite.Role, application, key, id) {
			granted = append(granted, stage)
		}
	}
	return granted, nil
}

// admits reports whether an application earns a shard on a machine of the attacker's own, which can make no report.
func (g *admissions) admits(role custody.Role, application custody.Application, key crypto.PrivKey, id peer.ID) bool {
	if role == custody.AttestedHolder {
		grant, errBind := application.BindOwn(g.manifest, key)
		member, err := grant.Verify(g.manifest)
		return errBind == nil && err == nil && !member.Attested
	}
	neverRevoked, save := func(custody.Member) bool { return false }, func(custody.Binding) error { return nil }
	_, refusal := g.admission.Redeem(application, id, g.now, neverRevoked, save)
	return refusal == nil
}
