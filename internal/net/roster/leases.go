package roster

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
)

const showTries = 5

// Leased reports whether a peer, or this one, may serve now.
func (r *Roster) Leased(id peer.ID) bool {
	standing, err := r.Standing(id)
	return err == nil && r.IsLeased(standing)
}

// IsLeased is Leased for a standing that Check returned. An attested entry has no lease: its latest report stands for one,
// and the leases that it has signed lapse with it.
func (r *Roster) IsLeased(standing custody.Standing) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return standing.Leased(time.Now(), &r.revoked) && !r.unproven(standing.Issuer) && (!standing.IsEntry() || !r.unproven(standing.Member))
}

// Lease records a lease for a greeted peer, or for this one.
func (r *Roster) Lease(id peer.ID, tenancy custody.Tenancy) error {
	credential := custody.Credential{Grant: r.Credential(id).Grant, Tenancy: &tenancy}
	standing, err := r.Check(credential)
	if err == nil {
		r.record(credential, standing)
	}
	return err
}

// Renew takes a lease for this peer, and shows it to the holders that are connected. It also asks the issuer for any
// revocation that this peer has missed, since an entry sends each only once, to the holders that it has at that moment.
// Both go on in the background, until ctx ends. It must end before the host closes.
func (r *Roster) Renew(ctx context.Context, tenancy custody.Tenancy) error {
	if err := r.Lease(r.self.ID, tenancy); err != nil {
		return err
	}
	r.notify()
	r.host.Go(func() { _ = r.Sync(ctx, tenancy.Lease.Signer) }) // The next lease tries again.
	for _, id := range r.Connected(func(custody.Member) bool { return true }) {
		r.host.Go(func() { r.showLease(ctx, id) })
	}
	return nil
}

// showLease leaves a peer that has disconnected, since it is greeted when it next connects.
func (r *Roster) showLease(ctx context.Context, id peer.ID) {
	retry := backoff.Backoff{Min: time.Second, Max: sweepPeriod}
	for range showTries {
		if _, err := r.Greet(ctx, id); err == nil || !backoff.Sleep(ctx, retry.Next(), nil) || !r.host.IsConnected(id) {
			return
		}
	}
}
