package main

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

var mockVersions = schema.GroupVersions{corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion, storagev1.SchemeGroupVersion}

// mockAPI serves a mockCluster. It keeps no write, except that a deleted object goes and a deleted pod is made again, Pending.
type mockAPI struct {
	*mockCluster
	// watches holds the events to send for each resource that has any.
	watches            map[string]chan watch.Event
	podLists, replaced atomic.Int32
	deleted            sync.Map
}

func newMockAPI(cluster mockCluster) *mockAPI {
	watches := map[string]chan watch.Event{}
	for _, resource := range []string{
		"nodes", "csinodes", "pods", "persistentvolumeclaims", "persistentvolumes", "volumeattachments", "statefulsets",
	} {
		watches[resource] = make(chan watch.Event, 2*cluster.attached+1)
	}
	return &mockAPI{mockCluster: &cluster, watches: watches}
}

// expireWatches makes the client list everything again, as after a restart of the API server.
func (a *mockAPI) expireWatches() {
	for _, events := range a.watches {
		events <- watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}
	}
}

func (a *mockAPI) ServeHTTP(out http.ResponseWriter, in *http.Request) {
	_, rest, _ := strings.Cut(in.URL.Path, "/v1/")
	resource, name, _ := strings.Cut(strings.TrimPrefix(rest, "namespaces/"+mockNamespace+"/"), "/")
	name, _, _ = strings.Cut(name, "/")
	number, _ := strconv.Atoi(name[strings.LastIndexByte(name, '-')+1:])
	kind := a.kind(resource)
	body, _ := io.ReadAll(in.Body)
	switch {
	case strings.Contains(rest, "events"):
		reply(out, &corev1.Event{})
	case kind.list == nil, name != "" && kind.item == nil:
		http.NotFound(out, in)
	case in.URL.Query().Has("watch"):
		a.serveWatch(out, in, resource)
	case name == "":
		a.serveList(out, in, resource)
	case in.Method == http.MethodDelete:
		a.delete(resource, number, body)
		reply(out, &metav1.Status{Status: metav1.StatusSuccess})
	case in.Method == http.MethodPatch:
		object := kind.item(number)
		_ = json.Unmarshal(body, object) // A merge patch of annotations is an object with only those.
		changed, _ := meta.Accessor(object)
		changed.SetResourceVersion("6")
		reply(out, object)
	default:
		reply(out, kind.item(number))
	}
}

func reply(out http.ResponseWriter, object runtime.Object) {
	out.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), mockVersions)
	_ = encoder.Encode(object, out) // It fails when the client has gone.
}

func (a *mockAPI) serveList(out http.ResponseWriter, in *http.Request, resource string) {
	kind := a.kind(resource)
	from, _ := strconv.Atoi(in.URL.Query().Get("continue"))
	limit, _ := strconv.Atoi(in.URL.Query().Get("limit"))
	var items []runtime.Object
	for i := from; i < min(kind.count, from+limit); i++ {
		items = append(items, kind.item(i))
	}
	_ = meta.SetList(kind.list, items) // Every kind's list is one.
	page, _ := meta.ListAccessor(kind.list)
	page.SetResourceVersion("9")
	if from+limit < kind.count {
		page.SetContinue(strconv.Itoa(from + limit))
	} else if resource == "pods" {
		a.podLists.Add(1)
	}
	reply(out, kind.list)
}

func (a *mockAPI) serveWatch(out http.ResponseWriter, in *http.Request, resource string) {
	out.Header().Set("Content-Type", runtime.ContentTypeJSON)
	for http.NewResponseController(out).Flush() == nil {
		select {
		case <-in.Context().Done():
			return
		case event := <-a.watches[resource]:
			object, _ := runtime.Encode(scheme.Codecs.LegacyCodec(mockVersions...), event.Object)
			_ = json.NewEncoder(out).Encode(metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Raw: object}})
		}
	}
}

func (a *mockAPI) delete(resource string, number int, body []byte) {
	var options metav1.DeleteOptions
	_, _, _ = scheme.Codecs.UniversalDeserializer().Decode(body, nil, &options) // A delete needs no options.
	if slices.Contains(options.DryRun, metav1.DryRunAll) {
		return
	}
	_, again := a.deleted.LoadOrStore(resource+strconv.Itoa(number), true)
	if again {
		return
	}
	a.watches[resource] <- watch.Event{Type: watch.Deleted, Object: a.kind(resource).item(number)}
	if pod, isPod := a.kind(resource).item(number).(*corev1.Pod); isPod {
		pod.UID, pod.Spec.NodeName, pod.CreationTimestamp = uidOf('q', number), "", metav1.Now()
		a.watches[resource] <- watch.Event{Type: watch.Added, Object: pod}
		a.replaced.Add(1)
	}
}
