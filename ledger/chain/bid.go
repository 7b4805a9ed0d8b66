package chain

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"regexp"

	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"
)

// maxMarkup bounds a price for gas, as a multiple of the going one.
const maxMarkup = 10

// outbid matches how nodes say that they hold a transaction of this nonce which pays as much. They give it no code.
var outbid = regexp.MustCompile(`(?i)underpriced|replace|already ?known|known transaction`)

// raise adds a quarter. Nodes want a replacement to pay a tenth more.
func raise(price *big.Int) *big.Int {
	raised := new(big.Int).Rsh(price, 2)
	return raised.Add(raised, price).Add(raised, big.NewInt(1))
}

// ceiling returns the highest price for gas that may be offered, and the error for needing more.
func (s *sending) ceiling(going, balance *big.Int) (price *big.Int, reason error) {
	price = new(big.Int).Mul(going, big.NewInt(maxMarkup))
	reason = fmt.Errorf("it would have to pay over %d times the going price of gas; try later, or through another node", maxMarkup)
	lower := func(wei *big.Int, why error) {
		if most := new(big.Int).Div(wei, new(big.Int).SetUint64(max(s.gas, 1))); most.Cmp(price) < 0 {
			price, reason = most, why
		}
	}
	spare := new(big.Int).Sub(balance, s.value)
	lower(spare, fmt.Errorf("the %s wei that it has for gas are too little; send it some more", spare))
	if s.budget != nil {
		lower(s.budget, fmt.Errorf("gas would cost over %s wei, which is more than the receipt pays; `peernode ledger redeem` redeems it even so", s.budget))
	}
	return price, reason
}

// bid offers more than the going price, and more than before. It climbs past whatever an earlier run left at the nonce.
func (s *sending) bid(ctx context.Context) error {
	going, err := s.client.SuggestGasPrice(ctx)
	if err != nil {
		return err
	}
	balance, err := s.client.BalanceAt(ctx, s.from, nil)
	if err != nil {
		return err
	}
	ceiling, tooDear := s.ceiling(going, balance)
	for {
		price := raise(going)
		if s.price != nil && s.price.Cmp(going) > 0 {
			price = raise(s.price)
		}
		if price.Cmp(ceiling) > 0 {
			price = ceiling
		}
		if price.Cmp(going) < 0 || s.price != nil && price.Cmp(s.price) <= 0 {
			return tooDear
		}
		if err := s.offer(ctx, price); err == nil || !outbid.MatchString(err.Error()) || !s.ledgerKey && !s.accepted {
			return err
		}
	}
}

func (s *sending) offer(ctx context.Context, price *big.Int) error {
	unsigned, err := s.priced(ctx, price)
	if err != nil {
		return err
	}
	tx, err := types.SignNewTx(s.key, types.LatestSignerForChainID(s.chainID), unsigned)
	if err != nil {
		return err
	}
	s.price, s.offers = price, append(s.offers, tx.Hash())
	if refusal, ok := errors.AsType[rpc.Error](s.client.SendTransaction(ctx, tx)); ok {
		return refusal
	}
	s.accepted = true // A request that got no answer may have arrived all the same.
	return nil
}

// priced makes a first offer that pays only the base fee and the usual tip. Later ones pay their whole price,
// so that one figure rises, whether it was the base fee or the tip that fell short.
func (s *sending) priced(ctx context.Context, price *big.Int) (types.TxData, error) {
	latest, err := s.latest(ctx)
	if err != nil {
		return nil, err
	}
	if s.price != nil || latest.BaseFee == nil {
		return &types.LegacyTx{Nonce: s.nonce, To: s.to, Value: s.value, Data: s.data, Gas: s.gas, GasPrice: price}, nil
	}
	tip, err := s.client.SuggestGasTipCap(ctx)
	if err != nil {
		return nil, err
	}
	if tip.Cmp(price) > 0 {
		tip = price
	}
	return &types.DynamicFeeTx{ChainID: s.chainID, Nonce: s.nonce, To: s.to, Value: s.value, Data: s.data, Gas: s.gas, GasFeeCap: price, GasTipCap: tip}, nil
}
