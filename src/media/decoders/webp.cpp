#include <webp/decode.h>
#include <webp/demux.h>

#include "base/bits.h"
#include "media/decode.h"

namespace synod::media {

// The decoder of animations takes still images too.
Image decode_webp(std::string_view bytes) {
  if (load_unaligned<uint32_t>(&bytes[4]) + uint64_t{8} > bytes.size()) cut_short("WebP");
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  if (!chunks) damaged("WebP", "its header is not valid");
  Image image(checked_size(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH),
                           WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT)));
  {
    const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
        WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
    uint8_t* rgba = nullptr;
    int time = 0;
    if (!decoder || !WebPAnimDecoderGetNext(decoder.get(), &rgba, &time)) {
      damaged("WebP", "its pixels cannot be decoded");
    }
    flatten_on_white(rgba, int64_t{image.width()} * image.height(), image.row(0));
  }
  WebPChunkIterator exif{};
  WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif);
  const std::string_view block(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
  WebPDemuxReleaseChunkIterator(&exif);
  return upright(std::move(image), block);
}

}  // namespace synod::media
