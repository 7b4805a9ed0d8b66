package chain_test

import (
	"bytes"
	"crypto/ecdsa"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/eth/ethconfig"
	"github.com/ethereum/go-ethereum/ethclient/simulated"
	"github.com/ethereum/go-ethereum/node"

	"github.com/gimbal/gimbal/internal/ledger/chain"
	"github.com/gimbal/gimbal/internal/ledger/ledgertest"
	"github.com/gimbal/gimbal/internal/ledger/record"
)

// This is the only package that imports the simulated backend, which is slow to build.

const unit = 1000 // wei

// testChain runs the real bytecode behind a loopback URL, and mines each transaction as it arrives.
type testChain struct {
	*chain.Contract
	t       *testing.T
	rpc     string
	domain  record.Domain
	keys    []*ecdsa.PrivateKey // all rich
	mining  sync.Mutex
	backend *simulated.Backend
}

func must(t *testing.T, err error) {
	t.Helper()
	ledgertest.Must(t, err)
}

func address(key *ecdsa.PrivateKey) common.Address { return crypto.PubkeyToAddress(key.PublicKey) }

func newChain(t *testing.T, delay time.Duration) *testChain {
	c, alloc := &testChain{t: t}, types.GenesisAlloc{}
	for i := range byte(4) {
		key, err := crypto.ToECDSA(crypto.Keccak256([]byte{i}))
		must(t, err)
		c.keys, alloc[address(key)] = append(c.keys, key), types.Account{Balance: new(big.Int).Lsh(big.NewInt(1), 100)}
	}
	free, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	must(t, free.Close())
	c.backend = simulated.NewBackend(alloc, func(n *node.Config, _ *ethconfig.Config) {
		n.HTTPHost, n.HTTPPort, n.HTTPModules = "127.0.0.1", free.Addr().(*net.TCPAddr).Port, []string{"eth"}
	})
	t.Cleanup(func() { _ = c.backend.Close() })

	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: free.Addr().String()})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		c.mining.Lock()
		defer c.mining.Unlock()
		if proxy.ServeHTTP(w, r); bytes.Contains(body, []byte("eth_sendRawTransaction")) {
			c.backend.Commit()
		}
	}))
	t.Cleanup(server.Close)

	c.rpc = server.URL
	c.domain, err = chain.Deploy(t.Context(), c.rpc, c.keys[0], unit, delay)
	must(t, err)
	c.Contract, err = chain.Open(t.Context(), c.rpc, c.domain)
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func (c *testChain) skip(d time.Duration) {
	c.mining.Lock()
	defer c.mining.Unlock()
	// The pool drops mined transactions in the background, and time cannot move until it has.
	err := c.backend.AdjustTime(d)
	for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); err = c.backend.AdjustTime(d) {
		time.Sleep(10 * time.Millisecond)
	}
	must(c.t, err)
}

// credits returns an address's balance.
func (c *testChain) credits(of common.Address) uint64 {
	wei, err := c.backend.Client().BalanceAt(c.t.Context(), of, nil)
	must(c.t, err)
	return wei.Uint64() / unit
}

func (c *testChain) state(ch chain.Channel) chain.State {
	state, err := c.State(c.t.Context(), ch)
	must(c.t, err)
	return state
}

func (c *testChain) giveGas(to common.Address) {
	client, ctx := c.backend.Client(), c.t.Context()
	c.mining.Lock()
	defer c.mining.Unlock()
	nonce, err := client.PendingNonceAt(ctx, address(c.keys[0]))
	must(c.t, err)
	must(c.t, client.SendTransaction(ctx, types.MustSignNewTx(c.keys[0], types.LatestSignerForChainID(new(big.Int).SetUint64(c.domain.ChainID)),
		&types.LegacyTx{Nonce: nonce, To: &to, Value: big.NewInt(1e18), Gas: 500_000, GasPrice: big.NewInt(1e10)})))
	c.backend.Commit()
}
