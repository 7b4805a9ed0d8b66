package chain

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/gimbal/gimbal/internal/base/printable"
)

const readTimeout = 20 * time.Second

// node is a connection to a chain's JSON-RPC endpoint.
type node struct {
	client  *ethclient.Client
	chainID *big.Int
	// patience is the least time that a transaction gets, however fast blocks come.
	patience time.Duration
}

func dial(ctx context.Context, rpc string) (node, error) {
	rpc = strings.TrimSpace(rpc)
	if !strings.Contains(rpc, "://") {
		return node{}, errors.New("--rpc must be a URL, such as http://127.0.0.1:8545")
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, err := ethclient.DialContext(ctx, rpc)
	if err != nil {
		return node{}, explain("reaching the node at --rpc", err)
	}
	chainID, err := client.ChainID(ctx)
	if err != nil {
		client.Close()
		return node{}, explain("reaching the node at --rpc", err)
	}
	return node{client, chainID, longestPatience}, nil
}

// explain makes a node's error fit to print. It drops the URL, which often holds an API key.
func explain(doing string, err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("%s: %s", doing, printable.Line(err.Error()))
}
