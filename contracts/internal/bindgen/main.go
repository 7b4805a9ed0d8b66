// Command bindgen compiles Channels.sol and prints its Go bindings. contracts/check runs it.
//
// Usage: bindgen SOLCJS SOURCE
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/ethereum/go-ethereum/accounts/abi/abigen"
)

const contractName = "Channels"

type object = map[string]any

type compiled struct {
	ABI json.RawMessage
	EVM struct{ Bytecode, DeployedBytecode struct{ Object string } }
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: bindgen SOLCJS SOURCE")
	}
	contract, err := compile(os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	code, err := abigen.BindV2([]string{contractName}, []string{string(contract.ABI)},
		[]string{contract.EVM.Bytecode.Object}, "binding", nil, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n// RuntimeCode is the code of a deployed contract.\nconst RuntimeCode = \"0x%s\"\n",
		code, contract.EVM.DeployedBytecode.Object)
}

func compile(solc, path string) (compiled, error) {
	source, err := os.ReadFile(path)
	if err != nil {
		return compiled{}, err
	}
	input, err := json.Marshal(object{
		"language": "Solidity",
		"sources":  object{contractName: object{"content": string(source)}},
		"settings": object{
			"evmVersion":      "paris", // some chains lack the later opcodes
			"optimizer":       object{"enabled": true, "runs": 200},
			"metadata":        object{"appendCBOR": false}, // so that editing a comment does not change the code
			"outputSelection": object{"*": object{"*": []string{"abi", "evm.bytecode.object", "evm.deployedBytecode.object"}}},
		},
	})
	if err != nil {
		return compiled{}, err
	}
	cmd := exec.Command(solc, "--standard-json")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return compiled{}, fmt.Errorf("running %s: %w", solc, err)
	}
	var result struct {
		Errors    []struct{ FormattedMessage string }
		Contracts map[string]map[string]compiled
	}
	// solcjs may print a notice about SMT solvers before its JSON.
	if err := json.Unmarshal(out[max(0, bytes.IndexByte(out, '{')):], &result); err != nil {
		return compiled{}, fmt.Errorf("reading solc's output: %w", err)
	}
	if len(result.Errors) > 0 { // warnings too
		return compiled{}, fmt.Errorf("solc: %s", result.Errors[0].FormattedMessage)
	}
	return result.Contracts[contractName][contractName], nil
}
