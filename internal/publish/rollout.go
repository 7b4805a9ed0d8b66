package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/routing/dht"
	"github.com/gimbal/gimbal/transform/sharestore"
)

const (
	defaultUpdatePatience = 2 * time.Minute // An entry waits up to half of this for slow holders.
	// The publisher sends to so many holders of a stage at once, and the rest fetch from those.
	offersPerStage = 3
	pollPeriod     = 100 * time.Millisecond
	// A holder that was away is looked for this often.
	resurveyPeriod = 3 * time.Second
	// Entries tell their holders at once of a revision that is in force.
	echoPatience = 2 * time.Second
)

// A rollout gives one revision's files to the holders, and follows their progress.
type rollout struct {
	*updating
	revision *revision.Revision
	files    []transfer.Offered
	// shares has the offer for each seat's chosen holder.
	shares map[peer.ID]revisions.Offer

	// invited and entries hold the peers that may fetch, and the entries that have proved themselves.
	invited, entries sync.Map
	chunks           atomic.Int64

	mu          sync.Mutex
	revocations custody.Revocations
}

// withRevocations reads them afresh, since the publisher may revoke a holder while it is fetching.
func (o *rollout) withRevocations(use func(*custody.Revocations) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, err := o.readBook(&o.revocations); err != nil {
		return err
	}
	return use(&o.revocations)
}

// rollOut returns when the revision is in force, or lacks only agreement.
func (u *updating) rollOut(ctx context.Context, r *revision.Revision) (awaitsAgreement bool, err error) {
	o := &rollout{updating: u, revision: r, shares: map[peer.ID]revisions.Offer{}}
	if err := o.gather(); err != nil {
		return false, err
	}
	defer transfer.ServeOffers(u.host, o.files, o.authorise)()
	patience := cmp.Or(u.Patience, defaultUpdatePatience)
	var last string
	var members []custody.Member
	var inForce time.Time
	for _, s := range u.holders {
		members = append(members, s.Member)
	}
	for moved, surveyed := time.Now(), time.Now(); ; {
		if time.Since(surveyed) > resurveyPeriod {
			advertised, _ := u.survey(ctx) // Those that are known stay.
			members, surveyed = o.meet(ctx, members, advertised), time.Now()
		}
		if err := o.withRevocations(func(revoked *custody.Revocations) error {
			members = slices.DeleteFunc(members, revoked.Covers)
			return nil
		}); err != nil {
			return false, err
		}
		u.holders = u.exchangeRevisions(ctx, members, o.notes())
		if ctx.Err() != nil {
			return false, fmt.Errorf("interrupted, with revision %d signed; %s", r.Number, o.remedy())
		}
		v := judge(r, u.holders)
		u.Progress.report(fmt.Sprintf("bringing revision %d to the holders", r.Number), int64(v.fetched), int64(len(u.holders)))
		if v.inForce && inForce.IsZero() {
			inForce = time.Now()
		}
		if state := fmt.Sprint(o.chunks.Load(), u.holders); state != last {
			last, moved = state, time.Now()
		}
		switch {
		case v.inForce && (v.known || time.Since(inForce) > echoPatience):
			return false, nil
		case v.awaitsAgreement:
			return true, nil
		case time.Since(moved) > patience || v.isBroken && time.Since(moved) > patience/4:
			return false, fmt.Errorf("revision %d is signed, but not in force at every entry, since %s; %s", r.Number, v.obstacle, o.remedy())
		}
		backoff.Sleep(ctx, pollPeriod*time.Duration(1+len(members)/16), nil)
	}
}

func (o *rollout) remedy() string {
	return fmt.Sprintf("run `peernode update` again to finish it, or call it off with `peernode update --rollback %d`", o.InForce().Number)
}

// meet adds the holders that have begun to answer.
func (o *rollout) meet(ctx context.Context, known []custody.Member, advertised []dht.Holder) []custody.Member {
	return append(known, o.genuine(ctx, slices.DeleteFunc(advertised, func(h dht.Holder) bool { return slices.Contains(known, h.Member) }))...)
}

// gather lists what is on offer: the entry's small files, and whatever this run has made.
func (o *rollout) gather() error {
	for _, file := range entryFiles(o.revision) {
		o.files = append(o.files, transfer.Offered{Path: o.dir.Path(file.Name), Content: file.Content})
	}
	for _, f := range o.made {
		if o.revision.Manifest.InRing(f.stage) {
			o.files = append(o.files, transfer.Offered{Path: f.dir.Path(folder.Shard), Content: o.revision.Shards[f.stage], Stage: f.stage})
			continue
		}
		if o.revision.Weights == o.InForce().Weights { // The seats have a deal, and refreshes since.
			continue
		}
		path, epoch, err := sharestore.Dealt(f.dir.Path(folder.Shares))
		if err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		share, err := manifest.Describe(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		o.files = append(o.files, transfer.Offered{Path: path, Content: share, Stage: f.stage, Only: f.id})
		o.shares[f.id] = revisions.Offer{Revision: o.revision.ID, Share: share, Epoch: epoch[:]}
	}
	return nil
}

// notes chooses the holders that fetch from the publisher in the next round.
func (o *rollout) notes() func(custody.Member) revisions.Note {
	offers, counts := maps.Clone(o.shares), map[int]int{}
	for _, s := range o.holders {
		if s.IsEntry() {
			o.entries.Store(s.ID, true)
		}
		has := s.Fetched && s.Revision == o.revision.ID
		if o.revision.Manifest.InRing(s.Stage) && (s.IsEntry() || o.made != nil) && !has && counts[s.Stage] < offersPerStage {
			counts[s.Stage]++
			offers[s.ID] = revisions.Offer{Revision: o.revision.ID}
		}
	}
	for id := range offers {
		o.invited.Store(id, true)
	}
	return func(m custody.Member) (note revisions.Note) {
		if offer, ok := offers[m.ID]; ok {
			note.Offer = &offer
		}
		return note
	}
}

// authorise asks of a holder what another holder would: a current lease on that very stage.
func (o *rollout) authorise(from peer.ID, credential custody.Credential, file transfer.Offered) error {
	standing, err := credential.Verify(o.founding)
	if err != nil {
		return err
	}
	_, invited := o.invited.Load(from)
	_, proved := o.entries.Load(standing.Issuer.ID)
	switch {
	case !invited || standing.ID != from || file.Only != "" && file.Only != from:
		return errors.New("that is not on offer to you")
	case standing.Issuer.Attested && !proved:
		return errors.New("the publisher has no report from the entry that gave your lease; try again")
	}
	err = o.withRevocations(func(revoked *custody.Revocations) error {
		return standing.MayFetchShard(file.Stage, time.Now(), revoked)
	})
	if err == nil {
		o.chunks.Add(1)
	}
	return err
}

// A verdict sums up the holders' progress with a revision.
type verdict struct {
	// inForce says that every entry that answers has it in force, and known that every holder has heard so.
	inForce, known  bool
	awaitsAgreement bool
	// isBroken says that some stage has no holder that answers.
	isBroken bool
	obstacle string
	fetched  int
}

func judge(r *revision.Revision, holders []Standing) (v verdict) {
	m, entries := r.Manifest, holdersOf(holders, 0)
	lags := func(s Standing) bool { return s.InForce != r.ID }
	fetched := func(s Standing) bool { return s.Revision == r.ID && s.Fetched }
	v.inForce, v.known = len(entries) > 0 && !slices.ContainsFunc(entries, lags), !slices.ContainsFunc(holders, lags)
	var declined bool
	var obstacles []string
	for stage := range m.StagesAndSeats() {
		own := holdersOf(holders, stage)
		willing := slices.DeleteFunc(slices.Clone(own), func(s Standing) bool { return s.Revision == r.ID && s.Declines })
		v.fetched += len(own) - len(slices.DeleteFunc(slices.Clone(own), fetched))
		switch {
		case len(own) == 0:
			v.isBroken, obstacles = true, append(obstacles, fmt.Sprintf("no holder of %s answers", m.StageName(stage)))
		case !slices.ContainsFunc(own, fetched) || len(willing) > 0 && !slices.ContainsFunc(willing, func(s Standing) bool { return s.Ready }):
			slowest := append(willing, own...)[0]
			obstacles = append(obstacles, fmt.Sprintf("peer %s of %s says %q", p2p.Short(slowest.ID), m.StageName(stage), slowest.Why))
		case len(willing) == 0:
			declined = true
		}
	}
	v.awaitsAgreement = declined && len(obstacles) == 0
	if at := slices.IndexFunc(entries, lags); len(obstacles) == 0 && at >= 0 {
		obstacles = append(obstacles, fmt.Sprintf("entry %s says %q", p2p.Short(entries[at].ID), entries[at].Why))
	}
	// A holder that is the last of its stage to lack its files can get them only from the publisher.
	v.inForce = v.inForce && !slices.ContainsFunc(holders, func(s Standing) bool {
		return m.InRing(s.Stage) && !slices.ContainsFunc(holdersOf(holders, s.Stage), fetched)
	})
	v.obstacle = strings.Join(obstacles, ", and ")
	return v
}
