package doctor

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	// A machine that keeps its clock set is never this far out.
	driftWarning = 10 * time.Second
	// A DHT record lasts three minutes and is renewed each minute, so past this its readers may find it expired.
	driftProblem = 2 * time.Minute
	// Every token pays for each hop.
	slowRoundTrip = 500 * time.Millisecond

	setClock = "turn on network time: `timedatectl set-ntp true` on Linux, or the date and time settings on macOS and Windows"
)

var errNoEntryKnown = errors.New("the folder has no address of one")

func judgeFolder(f Facts) (findings []Finding) {
	for _, damage := range f.Folder.Mendable {
		findings = append(findings, explained(Warning, damage.Error(), "")...)
	}
	if !f.Status.Running { // A running peer warns of them itself.
		for _, lapse := range f.Folder.Lapses {
			findings = append(findings, explained(Warning, lapse, "")...)
		}
	}
	switch d := f.Folder; {
	case d.NotJoined != nil:
		return explained(Warning, d.NotJoined.Error(), "")
	case d.Damage != nil:
		return explained(Problem, d.Damage.Error(), "run doctor as the user who owns the folder, and check the disk")
	case len(findings) > 0:
		return findings
	case d.Seat != "":
		return found(OK, "", "%s holds seat %s of %s", d.Path, d.Seat, d.Model)
	case d.Role.holdsStage():
		return found(OK, "", "%s holds stage %d of %s", d.Path, d.Stage, d.Model)
	default:
		return found(OK, "", "%s is a %s's folder for %s", d.Path, d.Role, d.Model)
	}
}

func judgePeer(f Facts) (findings []Finding) {
	switch s := f.Status; {
	case !f.Folder.Role.holdsStage():
		return nil
	case s.Failed:
		return explained(Problem, s.Why, "mend that, and start it again with `peernode serve --dir "+f.Folder.Path+"`")
	case !s.Running:
		return found(Warning, "start it with `peernode serve --dir "+f.Folder.Path+"`", "it is not running")
	case s.Serving && s.Unreleased:
		findings = found(OK, "", "it is ready to train, and nothing is released yet")
	case s.Serving:
		findings = found(OK, "", "it is serving, with %s, at %.0f tokens a second", english.Plural(s.Sessions, "session", ""), s.Speed)
	case s.Passing:
		findings = found(Warning, "wait, and run doctor again", "it is not serving yet: %s", s.Why)
	default:
		findings = explained(Problem, "it is not serving: "+s.Why, "see the lines below, and `peernode status` here and on the entry")
	}
	for _, warning := range f.Status.Warnings {
		findings = append(findings, explained(Warning, warning, "`peernode status` shows the links")...)
	}
	return findings
}

// judgeNetwork is about dialling out.
func judgeNetwork(f Facts) []Finding {
	var answered, entries int
	var failure, entryFailure error
	var nearest time.Duration
	for _, c := range f.Peers {
		switch {
		case c.Err != nil && c.IsEntry:
			entryFailure = cmp.Or(entryFailure, c.Err)
		case c.Err != nil:
			failure = cmp.Or(failure, c.Err)
		case c.IsEntry:
			entries++
			fallthrough
		default:
			answered++
			if c.RoundTrip > 0 {
				nearest = min(cmp.Or(nearest, c.RoundTrip), c.RoundTrip)
			}
		}
	}
	const findEntry = "check that the entry is running and that this machine may connect out; if it has moved, give `serve` or `chat` its address with --peer"
	role := f.Folder.Role
	needsEntry := role == Client || role == Holder && len(f.Status.Entries) == 0
	otherVersion := slices.IndexFunc(f.Peers, func(c Contact) bool { return wire.CodeOf(c.Err) == wire.Incompatible })
	switch {
	case role == NoRole:
		return nil
	case otherVersion >= 0 && entries == 0 && needsEntry:
		return explained(Problem, "a known peer cannot be used: "+f.Peers[otherVersion].Err.Error(), "")
	case otherVersion >= 0:
		return explained(Warning, "a known peer cannot be used: "+f.Peers[otherVersion].Err.Error(), "")
	case len(f.Peers) == 0 && needsEntry:
		return found(Problem, "give `serve` or `chat` --peer and an address from the entry's `peernode status`", "the folder has no address of another peer")
	case len(f.Peers) == 0:
		return found(OK, "", "the folder knows no other peer yet")
	case entries == 0 && needsEntry:
		return found(Problem, findEntry, "no entry answers, and %d of %d known peers do: %v", answered, len(f.Peers), cmp.Or(entryFailure, failure, errNoEntryKnown))
	case answered == 0:
		return found(Warning, "check that they are running; one behind a NAT may be able only to dial out",
			"none of %d known peers answers: %v", len(f.Peers), cmp.Or(entryFailure, failure))
	case nearest > slowRoundTrip:
		return found(Warning, "use a wired or less busy connection, since every token waits for each hop", "the nearest peer takes %s to answer", nearest.Round(time.Millisecond))
	}
	return found(OK, "", "%d of %d known peers answer", answered, len(f.Peers))
}

// judgeReach is about being dialled, which only a running peer can find out.
func judgeReach(f Facts) []Finding {
	const forward = "forward its port (TCP and UDP) in the router and the firewall, and pass --announce HOST:PORT"
	if !f.Status.Running || f.Status.Reach == "" {
		return nil
	}
	switch p2p.Reach(f.Status.Reach) {
	case p2p.Public:
		return found(OK, "", "other peers have confirmed a public address")
	case p2p.Relayed:
		return found(Warning, "it works as it is; for a shorter way, "+forward, "others reach it through a relay, unless a hole can be punched")
	case p2p.Loopback:
		return found(Warning, "if peers on other machines should reach it, pass --listen 0.0.0.0:4001", "it listens only on loopback")
	}
	addrs, _ := p2p.ParseAddrs(f.Status.Addrs) // The peer wrote them itself.
	if slices.ContainsFunc(addrs, manet.IsPublicAddr) {
		return found(Warning, "if others cannot join, open its port (TCP and UDP) in the firewall", "it has a public address that no peer has confirmed yet")
	}
	return found(Warning, "that is enough on a LAN; across the internet, some member must "+forward, "it has only private addresses, and no relay")
}

func judgeClock(f Facts) []Finding {
	var offsets []time.Duration
	for _, c := range f.Peers {
		if c.RoundTrip > 0 {
			// Only what the round trip cannot explain counts.
			offsets = append(offsets, c.Ahead-max(min(c.Ahead, c.RoundTrip/2), -c.RoundTrip/2))
		}
	}
	if len(offsets) == 0 && f.Folder.Role == NoRole {
		return nil
	}
	if len(offsets) == 0 {
		return found(Warning, "run doctor again when another peer is up", "it is not checked, since no peer told the time")
	}
	slices.Sort(offsets)
	// The median, so that a minority of wrong clocks or liars decides nothing. A tie goes to this machine.
	offset := slices.MinFunc(offsets[(len(offsets)-1)/2:len(offsets)/2+1], func(a, b time.Duration) int { return cmp.Compare(a.Abs(), b.Abs()) })
	direction, advice := "ahead of", setClock
	if offset < 0 {
		direction = "behind"
	}
	if len(offsets) == 1 {
		advice += "; if this clock is right, tell that peer's operator"
	}
	switch drift := offset.Abs(); {
	case drift >= min(driftProblem, f.Folder.Lease/2):
		return found(Problem, advice, "it is %s %s other peers' (%d asked), so leases and DHT records seem expired", drift.Round(time.Second), direction, len(offsets))
	case drift >= driftWarning:
		return found(Warning, advice, "it is %s %s other peers' (%d asked)", drift.Round(time.Second), direction, len(offsets))
	}
	return found(OK, "", "it is within %s of other peers' (%d asked)", driftWarning, len(offsets))
}
