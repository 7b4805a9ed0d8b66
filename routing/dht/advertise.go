package dht

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/routing"
)

// Refresh has Advertise renew the record now, after a change of address or a time offline.
func (d *Directory) Refresh() { d.refresh.Send() }

// Advertise keeps a holder's record alive until ctx ends. While capacity reports false, the record is left to expire.
func (d *Directory) Advertise(ctx context.Context, self folder.Membership, capacity func() (routing.Capacity, bool)) {
	// The first records reach only the few peers known by then, so they are repeated soon.
	renew := backoff.Backoff{Min: d.life / 30, Max: d.life / 3}
	retry := backoff.Backoff{Min: 200 * time.Millisecond, Max: d.life / 6}
	var provided time.Time
	for {
		free, serving := capacity()
		provide := self.IsEntry() || time.Since(provided) > providerLives*d.life/3
		wait := retry.Next()
		if serving && d.publish(ctx, self, record{Capacity: free}, provide) == nil {
			retry.Reset()
			if wait = renew.Next(); provide && wait > 2*renew.Min {
				provided = time.Now()
			}
		} else {
			provided = time.Time{}
		}
		if !backoff.Sleep(ctx, wait, d.refresh) {
			return
		}
	}
}

// Withdraw replaces a holder's record with one that says it has left.
func (d *Directory) Withdraw(ctx context.Context, self folder.Membership) error {
	return d.publish(ctx, self, record{Capacity: routing.Capacity{Stage: self.Stage}, Left: true}, false)
}

func (d *Directory) publish(ctx context.Context, self folder.Membership, r record, provide bool) error {
	ctx, cancel := context.WithTimeout(ctx, 3*lookupTimeout)
	defer cancel()
	r.Grant, r.Addrs, r.Expires = self.Grant, d.host.Contact().Addrs, time.Now().Add(d.life).UTC()
	value, err := signed.Sign(self.Key, r)
	if err != nil {
		return err
	}
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	// Both calls store their entry here before they look for peers, so a lone entry can be found by its first visitor.
	connected := d.connect(ctx)
	err = d.dht.PutValue(ctx, keyOf(self.ID), data)
	if provide {
		err = errors.Join(err, d.dht.Provide(ctx, providerKey(self.Manifest, self.Stage), true))
	}
	return errors.Join(connected, err)
}
