package seat

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
)

// An entry that has asked for no product in this time has no answer in progress here.
const quietTime = time.Second

var errNoShare = wire.Refuse(wire.Unavailable, "it has no share of that epoch")

// ServerConfig describes a seat's holder. Every field but Wrap is required.
type ServerConfig struct {
	Host    *p2p.Host
	Members *roster.Roster
	Layout  blind.Layout
	Weights revision.Weights
	Pool    *engine.Pool
	// Lend returns the share of an epoch, which stays as it is until release is called.
	Lend func(refresh.Epoch) (share []byte, release func(), ok bool)
	// Earn comes before each product, with the tokens that fall due, which are often none, and the price of a layer. It says why the entry may not have it.
	Earn func(entry peer.ID, tokens int, price uint64) error
	Wrap Wrapper
}

// A Wrapper lets a simulation or a test watch or change a holder's work. run fills the product's Reply. An error drops the line.
type Wrapper func(product Product, run func() error) error

// A Product is all that a seat's holder receives and sends for one. Its slices are only lent.
type Product struct {
	Epoch refresh.Epoch
	blind.Request
	Share, Masked, Reply []byte
}

// A Server multiplies a holder's share for entries. It is safe for concurrent use.
type Server struct {
	ServerConfig
	ctx     context.Context
	stop    context.CancelFunc
	running sync.RWMutex // read-locked by each line

	products  atomic.Int64 // counts each twice: as it begins, and as it ends
	tokenTime atomic.Int64 // a moving average, in nanoseconds
}

// Serve begins to answer entries. Nobody else may ask, since products with unit vectors would read the share out.
func Serve(c ServerConfig) *Server {
	s := &Server{ServerConfig: c}
	s.ctx, s.stop = context.WithCancel(context.Background())
	productLine(c.Weights).Serve(c.Host, c.Members.Guard("entries", custody.Member.IsEntry), func(channel *wire.Channel) {
		s.running.RLock()
		defer s.running.RUnlock()
		defer context.AfterFunc(s.ctx, func() { channel.Close(nil) })()
		if s.ctx.Err() == nil {
			channel.Close(s.serve(channel))
		}
	})
	return s
}

// Close drops every line, and waits for the products in progress.
func (s *Server) Close() {
	s.stop()
	s.Host.RemoveStreamHandler(productLine(s.Weights).Protocol)
	s.running.Lock()
	defer s.running.Unlock()
}

// Speed is the tokens a second at which the share is multiplied for one session, or zero before the first.
func (s *Server) Speed() float64 {
	if nanoseconds := s.tokenTime.Load(); nanoseconds > 0 {
		return float64(time.Second) / float64(nanoseconds)
	}
	return 0
}

// AwaitQuiet returns once the entries have stopped asking for products, or ctx ends.
func (s *Server) AwaitQuiet(ctx context.Context) {
	for before := int64(-1); ; {
		now := s.products.Load()
		if now == before && now%2 == 0 || now == 0 || !backoff.Sleep(ctx, quietTime, nil) {
			return
		}
		before = now
	}
}

// serve computes on the goroutine that reads, which spares each round trip a hand-over.
func (s *Server) serve(channel *wire.Channel) error {
	presence, err := s.Members.Present(channel.Peer())
	if err != nil {
		return err
	}
	channel.Send(kindPresent, presence)
	for account := (meter{}); ; {
		packet, err := channel.Receive()
		if err == nil {
			err = s.answer(channel, packet, &account)
		}
		if err != nil {
			return err
		}
	}
}

// answer returns an error only if the line must end.
func (s *Server) answer(channel *wire.Channel, request wire.Packet, account *meter) error {
	defer request.Release()
	epoch, r, replyBytes, err := readRequest(request, s.Layout)
	if err != nil {
		return err
	}
	share, release, ok := s.Lend(epoch)
	if !ok {
		channel.Send(kindRefused, errNoShare)
		return nil
	}
	defer release()
	tokens, after := account.add(s.Layout, r)
	if err := s.Earn(channel.Peer(), tokens, priceOf(request)); err != nil {
		channel.Send(kindRefused, wire.AsRefusal(err))
		return nil
	}
	*account = after
	s.products.Add(1)
	defer s.products.Add(1)
	reply := wire.Borrow(kindReply, 0, replyBytes)
	product := Product{Epoch: epoch, Request: r, Share: share, Masked: request.Body, Reply: reply.Body}
	if s.Wrap == nil {
		err = s.multiply(product)
	} else {
		clear(reply.Body) // The memory has been another packet's, and the wrapper need not fill it.
		err = s.Wrap(product, func() error { return s.multiply(product) })
	}
	if err != nil {
		return wire.Refuse(wire.Invalid, "the product failed: %v", err)
	}
	channel.SendPacket(reply)
	return nil
}

func (s *Server) multiply(p Product) error {
	began := time.Now()
	err := s.Layout.Multiply(s.Pool, p.Share, p.Request, p.Masked, p.Reply)
	if err == nil && p.Tokens == 1 {
		sample := int64(float64(time.Since(began)) * float64(s.Layout.Bytes()) / float64(siteBytes(s.Layout, p.Request)))
		if usual := s.tokenTime.Load(); usual > 0 { // One stall moves it little.
			sample = usual + (min(sample, 4*usual)-usual)/32
		}
		s.tokenTime.Store(sample)
	}
	return err
}
