package entry

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
)

var errStale = wire.Refuse(wire.Unavailable, "this entry runs from a stale copy of its folder")

// admission decides whether a client may begin a session, and whether it may go on.
type admission struct {
	links    *links.Links
	members  *roster.Roster
	revision *revision.Revision
	ledger   *ledger.Service
	tariff   ledger.Tariff
	disk     *disk
	gate     *gate
}

// admit lets a client begin a session with so many tokens, once it has had its turn.
func (a *admission) admit(ctx context.Context, client peer.ID, tokens int) (leave func(), err error) {
	if a.links.View().Stale {
		return nil, errStale
	}
	if err := a.disk.check(); err != nil {
		return nil, err
	}
	trial := a.meterOn(client, 1, func(tokens int) error { return a.tariff.Admit(client, tokens) })
	if err := trial.charge(ctx, tokens); err != nil {
		return nil, err
	}
	return a.gate.enter(ctx, client)
}

// newMeter bills a client for tokens that so many routes compute.
func (a *admission) newMeter(client peer.ID, routes int) *meter {
	return a.meterOn(client, routes, func(tokens int) error {
		if err := a.disk.known(); err != nil {
			return err
		}
		return a.tariff.Earn(client, tokens, 0)
	})
}

func (a *admission) meterOn(client peer.ID, routes int, account ledgerAccount) *meter {
	member, _ := a.members.Member(client)
	return &meter{Meter: session.Meter{Account: account, Routes: routes, Now: time.Now}, ledger: a.ledger, client: client, revision: a.revision, spendsEarnings: member.Earner != ""}
}

// A ledgerAccount makes a call to the ledger a session.Account.
type ledgerAccount func(tokens int) error

func (call ledgerAccount) Charge(tokens int) (pending bool, err error) {
	err = call(tokens)
	return errors.Is(err, ledger.ErrUnpaid) || errors.Is(err, ledger.ErrRecalling), err
}

// A meter drives a session.Meter.
type meter struct {
	session.Meter
	ledger *ledger.Service
	client peer.ID

	revision       *revision.Revision
	spendsEarnings bool

	mu         sync.Mutex // A vote's routes can fail at the same time.
	work       int        // of the holders, in tokens times layers
	surcharged uint64     // credits
}

// cover hears of work that holders are paid for. An answer that is bought with earnings costs at least that pay, or holders
// could make credit from their own questions: by dropping the route so that the text is computed again, or where the price is low.
func (m *meter) cover(work int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	price := m.revision.Prices.Token
	if m.work += work; !m.spendsEarnings || price == 0 {
		return
	}
	pay := record.Priced(uint64(m.work), m.revision.Prices.LayerToken).Amount
	if short := pay - min(pay, record.Priced(uint64(m.Charged), price).Amount); short > m.surcharged {
		m.ledger.Surcharge(m.client, short-m.surcharged)
		m.surcharged = short
	}
}

// charge bills tokens that are about to be computed or given out. It waits a little for a receipt, or for the holders' backups.
func (m *meter) charge(ctx context.Context, tokens int) error {
	var changed <-chan struct{}
	for {
		wait, err := m.Charge(tokens)
		// The first refusal is retried at once, since a receipt may have come before there was a channel to hear of it.
		if wait == 0 || changed != nil && !backoff.Sleep(ctx, wait, changed) {
			return refusePayment(err)
		}
		changed = m.ledger.NextReceipt(m.client)
	}
}

// refusePayment tells the client whether another attempt here can help.
func refusePayment(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ledger.ErrUnpaid): // The next receipt ends it.
		return wire.RefuseBusy(time.Second, "%v", err)
	case errors.Is(err, ledger.ErrNoCredit):
		return wire.Refuse(wire.NoCredit, "%v", err)
	case wire.CodeOf(err) != "":
		return err
	}
	return wire.Refuse(wire.Denied, "%v", err)
}
