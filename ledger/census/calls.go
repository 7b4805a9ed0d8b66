package census

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/book"
)

const (
	pageRows     = 1000 // of members, and as many of invites
	maxPageBytes = 4 << 20
	maxPages     = max(maxMembers, maxInvites)/pageRows + 1
)

// A listRequest asks for the rows that follow these IDs.
type listRequest struct {
	AfterMember peer.ID `json:"after_member,omitempty"`
	AfterInvite peer.ID `json:"after_invite,omitempty"`
}

// A Recipient is a key or an invite that can be topped up.
type Recipient struct {
	ID   peer.ID   `json:"id"`
	Kind book.Kind `json:"kind"`
}

type topUp struct {
	To Recipient `json:"to"`
	// Total is all that the publisher has ever added, so that sending it twice adds nothing.
	Total uint64 `json:"total"`
}

var (
	pageRate = wire.Rate{PerSecond: 20, Burst: 2 * maxPages}

	listCall  = wire.Call[listRequest, Page]{Protocol: wire.ID("members/list"), MaxRequest: 1 << 10, MaxReply: maxPageBytes, Timeout: 30 * time.Second, Rate: pageRate}
	tellCall  = wire.Call[Page, struct{}]{Protocol: wire.ID("members/tell"), MaxRequest: maxPageBytes, MaxReply: 4 << 10, Timeout: 30 * time.Second, Rate: pageRate}
	topUpCall = wire.Call[topUp, uint64]{Protocol: wire.ID("members/credit"), MaxRequest: 1 << 10, MaxReply: 4 << 10, Timeout: 30 * time.Second, Rate: pageRate}
	namesCall = wire.Call[[]peer.ID, map[string]string]{
		Protocol: wire.ID("members/names"), MaxRequest: 128 * pageRows, MaxReply: 1024 * pageRows, Timeout: 10 * time.Second, Rate: wire.Rate{PerSecond: 1, Burst: 10},
	}
)

// after returns the next page of a whole one.
func (p Page) after(r listRequest) Page {
	return Page{
		Members: rowsAfter(p.Members, func(m Member) bool { return m.Peer > r.AfterMember }),
		Invites: rowsAfter(p.Invites, func(i Invite) bool { return i.ID > r.AfterInvite }),
	}
}

func rowsAfter[T any](rows []T, follows func(T) bool) []T {
	at := slices.IndexFunc(rows, follows)
	if at < 0 {
		return nil
	}
	return rows[at:min(at+pageRows, len(rows))]
}

// pass moves the request past a page, and reports whether another may follow.
func (r *listRequest) pass(p Page) (more bool) {
	if n := len(p.Members); n > 0 {
		r.AfterMember = p.Members[n-1].Peer
	}
	if n := len(p.Invites); n > 0 {
		r.AfterInvite = p.Invites[n-1].ID
	}
	return max(len(p.Members), len(p.Invites)) >= pageRows
}

// List fetches an entry's register, for the publisher or another entry.
func List(ctx context.Context, h host.Host, entry peer.ID) (all Page, _ error) {
	var request listRequest
	for range maxPages {
		page, err := listCall.Do(ctx, h, entry, request)
		if err != nil {
			return Page{}, err
		}
		if max(len(page.Members), len(page.Invites)) > pageRows {
			break
		}
		all.Members, all.Invites = append(all.Members, page.Members...), append(all.Invites, page.Invites...)
		if !request.pass(page) {
			return all, nil
		}
	}
	return Page{}, errors.New("the entry lists more members than it can have")
}

// Tell gives an entry the publisher's invites, and the members that it may never have met. The page must be a Roll's.
func Tell(ctx context.Context, h host.Host, entry peer.ID, all Page) error {
	var request listRequest
	for more := true; more; {
		page := all.after(request).Bare()
		if _, err := tellCall.Do(ctx, h, entry, page); err != nil {
			return err
		}
		more = request.pass(page)
	}
	return nil
}

// TopUp has an entry raise what the publisher has added to a key or an invite to total, and returns the total that it holds.
func TopUp(ctx context.Context, h host.Host, entry peer.ID, to Recipient, total uint64) (uint64, error) {
	return topUpCall.Do(ctx, h, entry, topUp{To: to, Total: total})
}
