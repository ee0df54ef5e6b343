// Command controlplane builds the control plane's programs if they are not cached, and prints their
// paths. Running it before the tests keeps the build out of their timeouts.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/understudy/understudy/test/controlplane"
)

func main() {
	binaries, err := controlplane.FindBinaries(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n%s\n%s\n", binaries.Etcd, binaries.APIServer, binaries.ControllerManager)
}
