package status

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/world"
)

var leases = world.Resource{Group: coordinationv1.GroupName, Version: "v1", Plural: "leases", Kind: "Lease", Namespaced: true}

// Lease says whether a controller has a leader.
type Lease struct {
	Name    string    `json:"name"`
	Holder  string    `json:"holder,omitempty"`
	Renewed time.Time `json:"renewed,omitzero"`
	Live    bool      `json:"live"`
}

// readLeases lists the cleanup controller's only where one is expected.
func (r *reading) readLeases(ctx context.Context) error {
	for _, name := range []string{api.BackgroundController, api.CleanupController} {
		object, err := r.client.Get(ctx, leases, r.Controller.Namespace, name)
		if err != nil {
			return err
		}
		var stored coordinationv1.Lease
		if object != nil {
			_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &stored) // The API server has validated it.
		}
		spec := stored.Spec
		lease := Lease{Name: name, Holder: ptr.Deref(spec.HolderIdentity, ""), Renewed: ptr.Deref(spec.RenewTime, metav1.MicroTime{}).UTC()}
		lease.Live = lease.Holder != "" && time.Since(lease.Renewed) < time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0))*time.Second
		if name == api.BackgroundController || lease.Live || object != nil && !r.Controller.Cleans {
			r.status.Leases = append(r.status.Leases, lease)
		}
	}
	return nil
}
