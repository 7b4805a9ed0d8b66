// Command tinymodel writes the tests' random model to a folder, for the browser test.
package main

import (
	"log"
	"os"

	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: tinymodel FOLDER")
	}
	if err := testmodel.Write(os.Args[1], 1); err != nil {
		log.Fatal(err)
	}
}
