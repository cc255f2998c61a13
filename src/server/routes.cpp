#include "server/router.h"

namespace synod {

Router all_routes() {
  Router router;
  add_llama_routes(router);
  add_status_routes(router);
  return router;
}

}  // namespace synod
