package record

import (
	"errors"
	"strings"

	"github.com/ethereum/go-ethereum/common"
)

// ParseAddress reads an Ethereum address that a person typed. Mixed case must be a valid EIP-55 checksum,
// since money sent to a mistyped address is gone. Errors do not quote the text, in case it is a key.
func ParseAddress(text string) (common.Address, error) {
	text = strings.TrimSpace(text)
	if !common.IsHexAddress(text) {
		return common.Address{}, errors.New("an address is 0x and 40 hex digits")
	}
	address, digits := common.HexToAddress(text), text[len(text)-2*common.AddressLength:]
	if digits != strings.ToLower(digits) && digits != strings.ToUpper(digits) && digits != address.Hex()[2:] {
		return common.Address{}, errors.New("the address fails its checksum; look for a mistyped character")
	}
	if address == (common.Address{}) {
		return address, errors.New("nobody owns the zero address")
	}
	return address, nil
}
